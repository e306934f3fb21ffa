"""Finds the server that holds a key: the only one, Sentinel's primary, or a Cluster shard.

Lookups ask one address at a time, without redis-py's helpers: `Sentinel.discover_master` believes
the first answer, however stale, and `RedisCluster` can't be built while the first shard is silent.
Lookups use bare connections and parse the replies here, because what redis-py's client returns
differs between versions.
"""

import os
import random
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from redis.backoff import NoBackoff
from redis.connection import Connection, SSLConnection, UnixDomainSocketConnection
from redis.crc import key_slot
from redis.exceptions import (
    AuthenticationError,
    ConnectionError,
    RedisError,
    ResponseError,
    TimeoutError,
)
from redis.retry import Retry

from redis_tasks.broker.connection.credentials import Credentials
from redis_tasks.config.url import Address, Location
from redis_tasks.errors import ConfigurationError

T = TypeVar("T")

_LOOKUP_TIMEOUT = 0.5
_READ_SIZE = 256 * 1024  # large jobs are read faster than with redis-py's default
_MAX_TIMEOUTS = 2  # in one lookup
_AVOID_SILENT_FOR = 10.0
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 3}
_FILE_OPTIONS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")


def connection_class(location: Location) -> type[Connection]:
    classes: dict[str, Any] = {"rediss": SSLConnection, "unix": UnixDomainSocketConnection}
    found: type[Connection] = classes.get(location.scheme, Connection)
    return found


def check_options(location: Location) -> None:
    """Raise if the installed redis-py doesn't know one of the URL's options."""
    try:
        connection_class(location)(**location.options)
    except TypeError as error:
        reason = f"the URL has an option that needs a newer redis-py: {error}"
        raise ConfigurationError(reason) from None


class Topology:
    """A single server, and the base class for Sentinel and Cluster.

    `epoch` rises whenever the open connections can't be trusted, which makes clients reconnect.
    """

    def __init__(self, location: Location) -> None:
        self.location = location
        self.epoch = 0
        provider = location.credential_provider
        self._credentials = None if provider is None else Credentials(provider)

    def locate(self, key: bytes) -> Address:
        """Return the address of the primary that holds `key`."""
        return self.location.addresses[0]

    def refresh(self) -> None:
        """Look the servers up again."""

    def failing_over(self, key: bytes, address: Address) -> bool:
        """Return whether a failover may be replacing this primary without its knowledge."""
        return self.locate(key) != address

    def live_replicas(self, key: bytes) -> int | None:
        """Return how many replicas are fit for a failover, or None if that is unknown."""
        return None

    def connection(self, address: Address, timeout: float) -> Connection:
        """Return a connection to a data server. Use it only once: its password may expire."""
        options = self._options(address, timeout)
        if self._credentials:
            options |= self._credentials.fetch()
        return connection_class(self.location)(**options)

    def _options(self, address: Address, timeout: float) -> dict[str, Any]:
        """Return the URL's connection options, plus those that the guarantees depend on."""
        options: dict[str, Any] = {
            "socket_read_size": _READ_SIZE,
            **self.location.options,
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "decode_responses": False,
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
        }
        for name in _FILE_OPTIONS:
            # Check the file here, because the ssl module's error wouldn't name it.
            if name in options and not os.access(options[name], os.R_OK):
                problem = ConfigurationError(f"{name}: can't read {options[name]}")
                raise ConnectionError(str(problem)) from problem
        if "path" not in options:
            tuning = {getattr(socket, n): v for n, v in _KEEPALIVE.items() if hasattr(socket, n)}
            options.update(socket_keepalive=True, socket_keepalive_options=tuning)
            options.update(host=address[0], port=address[1])
        return options


class _MultiServer(Topology):
    """Several servers, any of which can say where the data is."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._idle: dict[Address, list[Connection]] = {}
        self._silent_until: dict[Address, float] = {}

    def _ask(self, addresses: Sequence[Address], question: Callable[[Address], T]) -> Iterator[T]:
        """Ask each address and yield its answer. Raise if no address answers.

        Addresses that timed out recently are asked last, and only if no other has answered.
        """
        now, answered, timeouts = time.monotonic(), False, 0
        errors: list[RedisError] = []
        avoided = {a: until for a in addresses if (until := self._silent_until.get(a, 0)) > now}
        for address in sorted(addresses, key=lambda address: avoided.get(address, 0)):
            if timeouts == _MAX_TIMEOUTS or (answered and address in avoided):
                break
            try:
                answer = question(address)
            except TimeoutError as error:
                self._silent_until[address] = time.monotonic() + _AVOID_SILENT_FOR
                timeouts += 1
                errors.append(error)
            except RedisError as error:
                errors.append(error)
            else:
                self._silent_until.pop(address, None)
                answered = True
                yield answer
        if not answered:
            raise errors[-1]

    def _call(self, address: Address, *command: str) -> Any:
        """Run a command that only reads. Several threads may call this at once."""
        idle = self._idle.setdefault(address, [])

        def call_on(connection: Connection) -> Any:
            try:
                connection.send_command(*command)
                reply = connection.read_response()
            except BaseException:
                connection.disconnect()
                raise
            idle.append(connection)
            return reply

        # Try an idle connection first. There may be none, or the server may have closed it.
        with suppress(IndexError, ConnectionError):
            return call_on(idle.pop())
        return call_on(self._lookup_connection(address))

    def _lookup_connection(self, address: Address) -> Connection:
        return self.connection(address, _LOOKUP_TIMEOUT)


def _fields(reply: list[bytes]) -> dict[str, str]:
    """Parse Sentinel's description of a server, which is a flat list of names and values."""
    words = [word.decode(errors="replace") for word in reply]
    return dict(zip(words[::2], words[1::2], strict=True))


class _View(NamedTuple):
    """What one Sentinel believes. A more recent view compares greater."""

    failovers: int
    # False during a failover, whose leading Sentinel names the old primary until the end.
    settled: bool
    primary: Address


class _Sentinels(_MultiServer):
    """Finds the primary by asking the Sentinels, and believes the most recent view."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._primary: Address | None = None

    def locate(self, key: bytes) -> Address:
        return self._primary or self._poll_sentinels()[-1].primary

    def refresh(self) -> None:
        if self._primary:
            with suppress(RedisError):  # keep the known primary, which may outlive its Sentinels
                self._poll_sentinels()

    def failing_over(self, key: bytes, address: Address) -> bool:
        try:
            views = self._poll_sentinels()
        except RedisError:
            return True  # this process may be cut off together with the primary
        if len(views) < len(self.location.addresses) and self._has_replica_up():
            return True  # the Sentinel that didn't answer may be promoting that replica
        latest = views[-1]
        return latest.primary != address or _View(latest.failovers, False, address) in views

    def live_replicas(self, key: bytes) -> int | None:
        def count(sentinel: Address) -> int:
            replicas = self._call(sentinel, "SENTINEL", "SLAVES", self.location.service)
            return sum(
                not {"s_down", "disconnected"} & set(replica["flags"].split(","))
                and replica["master-link-status"] == "ok"
                for replica in map(_fields, replicas)
            )

        with suppress(RedisError):
            return max(self._ask(self.location.addresses, count))
        return None

    def _lookup_connection(self, address: Address) -> Connection:
        options = self._options(address, _LOOKUP_TIMEOUT) | self.location.sentinel_login
        return connection_class(self.location)(**options | {"db": 0})

    def _has_replica_up(self) -> bool:
        def is_up(sentinel: Address) -> bool:
            replicas = self._call(sentinel, "SENTINEL", "SLAVES", self.location.service)
            return any("s_down" not in _fields(each)["flags"].split(",") for each in replicas)

        try:
            return any(self._ask(self.location.addresses, is_up))
        except RedisError:
            return True

    def _poll_sentinels(self) -> list[_View]:
        """Adopt the most recent view of the primary, and return all views, oldest first."""
        views = sorted(self._ask(self.location.addresses, self._view))
        before, self._primary = self._primary, views[-1].primary
        if before not in (None, self._primary):
            self.epoch += 1
        return views

    def _view(self, sentinel: Address) -> _View:
        try:
            state = _fields(self._call(sentinel, "SENTINEL", "MASTER", self.location.service))
        except AuthenticationError:
            raise AuthenticationError(
                "give Sentinel's own as sentinel_username and sentinel_password in the URL, "
                "percent-encoded (+ is %2B)"
            ) from None
        except ResponseError as error:
            raise ResponseError(f"asking Sentinel for {self.location.service!r}: {error}") from None
        settled = "failover" not in state["flags"]
        return _View(int(state["config-epoch"]), settled, (state["ip"], int(state["port"])))


class _Cluster(_MultiServer):
    """Finds a key's shard in the slot map, which any node can supply."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._shards: dict[range, list[Address]] = {}  # the primary, then its replicas

    def locate(self, key: bytes) -> Address:
        if not self._nodes(key):
            self.refresh()
        if nodes := self._nodes(key):
            return nodes[0]
        raise ConnectionError("no shard of the cluster serves this queue's slot")

    def refresh(self) -> None:
        addresses = list(set(self.location.addresses).union(*self._shards.values()))
        # Ask in random order, so that one node's stale view isn't believed for ever.
        random.shuffle(addresses)
        shards = next(filter(None, self._ask(addresses, self._read_shards)), {})
        before, self._shards = self._shards, shards
        if before and shards != before:
            self.epoch += 1

    def live_replicas(self, key: bytes) -> int | None:
        with suppress(RedisError):
            self.refresh()
        return len(nodes) - 1 if (nodes := self._nodes(key)) else None

    def _nodes(self, key: bytes) -> list[Address]:
        """Return the key's primary and then its replicas, or [] if its shard is unknown."""
        slot = key_slot(key)
        return next((nodes for slots, nodes in self._shards.items() if slot in slots), [])

    def _read_shards(self, node: Address) -> dict[range, list[Address]]:
        asked_host = node[0]  # the default for a node whose host the reply leaves out
        shards = {}
        for first, last, *nodes in self._call(node, "CLUSTER", "SLOTS"):
            primary, *replicas = [(h.decode() if h else asked_host, port) for h, port, *_ in nodes]
            shards[range(first, last + 1)] = [primary, *sorted(replicas)]
        return shards


def topology_for(location: Location) -> Topology:
    classes = {"single": Topology, "sentinel": _Sentinels, "cluster": _Cluster}
    return classes[location.kind](location)
