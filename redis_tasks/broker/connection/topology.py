"""Finds the server that holds a key: the only one, Sentinel's primary, or a Cluster shard.

Lookups go to one address at a time. `Sentinel.discover_master` believes the first answer, however
stale, and `RedisCluster` can't be built while the first shard is silent. They use bare connections
and read the replies themselves, because what redis-py's client returns differs between versions.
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
_MAX_SILENCES = 2  # in one lookup
_AVOID_SILENT_FOR = 10.0
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 3}
_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")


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
    """One server. `epoch` rises whenever every open connection has become doubtful."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.epoch = 0
        provider = location.credential_provider
        self._credentials = None if provider is None else Credentials(provider)

    def locate(self, key: bytes) -> Address:
        return self.location.addresses[0]

    def refresh(self) -> None:
        """Look the servers up again."""

    def failing_over(self, key: bytes, address: Address) -> bool:
        """Whether this primary may be being replaced, though it doesn't know."""
        return self.locate(key) != address

    def live_replicas(self, key: bytes) -> int | None:
        """How many replicas are fit for a failover, if anybody can tell."""
        return None

    def connection(self, address: Address, timeout: float) -> Connection:
        """Return a connection to a data server. Use it only once: its password may expire."""
        options = self._options(address, timeout)
        if self._credentials:
            options |= self._credentials.fetch()
        return connection_class(self.location)(**options)

    def _options(self, address: Address, timeout: float) -> dict[str, Any]:
        """The URL's options, and those that a promise depends on."""
        options: dict[str, Any] = self.location.options | {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "decode_responses": False,
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
        }
        for name in _FILES:
            if name in options and not os.access(options[name], os.R_OK):  # ssl wouldn't name it
                problem = ConfigurationError(f"{name}: can't read {options[name]}")
                raise ConnectionError(str(problem)) from problem
        if "path" not in options:
            tuning = {getattr(socket, n): v for n, v in _KEEPALIVE.items() if hasattr(socket, n)}
            options.update(socket_keepalive=True, socket_keepalive_options=tuning)
            options.update(host=address[0], port=address[1])
        return options


class _Directory(Topology):
    """Several servers, any of which can say where the data is."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._idle: dict[Address, list[Connection]] = {}
        self._silent_until: dict[Address, float] = {}

    def _ask(self, addresses: Sequence[Address], question: Callable[[Address], T]) -> Iterator[T]:
        """Yield each answer, or raise if there is none. The lately silent are a last resort."""
        now, answered, silences = time.monotonic(), False, 0
        errors: list[RedisError] = []
        avoided = {a: until for a in addresses if (until := self._silent_until.get(a, 0)) > now}
        for address in sorted(addresses, key=lambda address: avoided.get(address, 0)):
            if silences == _MAX_SILENCES or (answered and address in avoided):
                break
            try:
                answer = question(address)
            except TimeoutError as error:
                self._silent_until[address] = time.monotonic() + _AVOID_SILENT_FOR
                silences += 1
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

        with suppress(IndexError, ConnectionError):  # none is idle, or the server has closed it
            return call_on(idle.pop())
        return call_on(self._lookup_connection(address))

    def _lookup_connection(self, address: Address) -> Connection:
        return self.connection(address, _LOOKUP_TIMEOUT)


def _fields(reply: list[bytes]) -> dict[str, str]:
    """Sentinel describes a server as a flat list of names and values."""
    words = [word.decode(errors="replace") for word in reply]
    return dict(zip(words[::2], words[1::2], strict=True))


class _View(NamedTuple):
    """What one Sentinel believes. Of two views, the greater is the later."""

    failovers: int
    settled: bool  # the Sentinel that leads a failover names the old primary until its end
    primary: Address


class _Sentinels(_Directory):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._primary: Address | None = None

    def locate(self, key: bytes) -> Address:
        return self._primary or self._look()[-1].primary

    def refresh(self) -> None:
        if self._primary:
            with suppress(RedisError):  # the primary may well outlive its Sentinels
                self._look()

    def failing_over(self, key: bytes, address: Address) -> bool:
        try:
            views = self._look()
        except RedisError:
            return True  # we may be cut off together with it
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

    def _look(self) -> list[_View]:
        """Adopt the latest view, and return them all, that one last."""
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


class _Cluster(_Directory):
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
        known = list(set(self.location.addresses).union(*self._shards.values()))
        random.shuffle(known)  # so that one node's stale view isn't taken for ever
        shards = next(filter(None, self._ask(known, self._read_shards)), {})
        before, self._shards = self._shards, shards
        if before and shards != before:
            self.epoch += 1

    def live_replicas(self, key: bytes) -> int | None:
        with suppress(RedisError):
            self.refresh()
        return len(nodes) - 1 if (nodes := self._nodes(key)) else None

    def _nodes(self, key: bytes) -> list[Address]:
        client = key_slot(key)
        return next((nodes for slots, nodes in self._shards.items() if client in slots), [])

    def _read_shards(self, node: Address) -> dict[range, list[Address]]:
        asked = node[0]  # stands in for a host that isn't named
        shards = {}
        for first, last, *nodes in self._call(node, "CLUSTER", "SLOTS"):
            primary, *replicas = [(h.decode() if h else asked, port) for h, port, *_ in nodes]
            shards[range(first, last + 1)] = [primary, *sorted(replicas)]
        return shards


def topology_for(location: Location) -> Topology:
    return {"single": Topology, "sentinel": _Sentinels, "cluster": _Cluster}[location.kind](
        location
    )
