"""Connects a broker to an in-memory Redis, for the test helpers."""

from importlib import import_module

from redis.connection import Connection

from redis_tasks.broker.connection.topology import Topology
from redis_tasks.config.url import Address, Location
from redis_tasks.errors import ConfigurationError

try:
    from fakeredis import FakeRedisConnection, FakeServer

    # Check for lupa now. Without it, fakeredis would only report that EVALSHA is unknown.
    import_module("lupa")
except ModuleNotFoundError as missing:
    raise ConfigurationError("the test helpers need this package's `testing` extra") from missing

__all__ = ["FakeServer", "FakeTopology"]


class FakeTopology(Topology):
    """A topology whose connections all go to one in-memory server."""

    def __init__(self, location: Location, server: FakeServer) -> None:
        super().__init__(location)
        self._server = server

    def connection(self, address: Address, timeout: float) -> Connection:
        return FakeRedisConnection(server=self._server, protocol=2)
