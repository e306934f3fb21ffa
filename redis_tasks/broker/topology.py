"""Finds the server that holds a key: the only one, Sentinel's primary, or a Cluster shard."""

import socket
import threading
from contextlib import suppress
from typing import Any

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, RedisCluster
from redis.connection import Connection, SSLConnection
from redis.crc import key_slot
from redis.exceptions import ConnectionError, RedisClusterException
from redis.retry import Retry
from redis.sentinel import Sentinel

from redis_tasks.url import Address, Location

_LOOKUP_TIMEOUT = 0.5
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 3}


class Topology:
    """One server. `epoch` rises whenever every open connection has become doubtful."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.epoch = 0

    def locate(self, key: bytes) -> Address:
        return self.location.addresses[0]

    def refresh(self) -> None:
        """Look the servers up again."""

    def failing_over(self, key: bytes, address: Address) -> bool:
        """Whether this primary is being replaced, though it may not know."""
        return self.locate(key) != address

    def lists_replica(self, key: bytes) -> bool:
        return True

    def connection(self, address: Address, timeout: float) -> Connection:
        options = self._options(timeout)
        if address[0]:
            options.update(host=address[0], port=address[1])
        return self.location.connection_class(**options)

    def _options(self, timeout: float) -> dict[str, Any]:
        """The URL's options, overruled where a promise depends on it."""
        options = self.location.options | {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "decode_responses": False,
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
        }
        for name in ("retry_on_timeout", "retry_on_error", "health_check_interval"):
            options.pop(name, None)
        if "path" not in options:
            tuning = {getattr(socket, n): v for n, v in _KEEPALIVE.items() if hasattr(socket, n)}
            options.update(socket_keepalive=True, socket_keepalive_options=tuning)
        return options

    def _client_options(self) -> dict[str, Any]:
        tls = {"ssl": True} if self.location.connection_class is SSLConnection else {}
        return self._options(_LOOKUP_TIMEOUT) | tls


class _Sentinels(Topology):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        options = self._client_options() | location.sentinel_login | {"db": 0}
        self._sentinel: Any = Sentinel(location.addresses, sentinel_kwargs=options)
        self._primary: Address | None = None

    def locate(self, key: bytes) -> Address:
        return self._primary or self._discover()

    def refresh(self) -> None:
        self._discover()

    def _discover(self) -> Address:
        found: Address = self._sentinel.discover_master(self.location.service)
        if self._primary not in (None, found):
            self.epoch += 1
        self._primary = found
        return found

    def failing_over(self, key: bytes, address: Address) -> bool:
        client: Redis
        for client in list(self._sentinel.sentinels):
            with suppress(RedisError):
                state = client.sentinel_master(self.location.service)
                if "failover" in state["flags"] or (state["ip"], state["port"]) != address:
                    return True
        return False

    def lists_replica(self, key: bytes) -> bool:
        for client in list(self._sentinel.sentinels):
            with suppress(RedisError):
                return any(
                    not (replica["is_sdown"] or replica["is_disconnected"])
                    and replica["master-link-status"] == "ok"
                    for replica in client.sentinel_slaves(self.location.service)
                )
        return True


class _Cluster(Topology):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._slots: dict[int, list[Address]] = {}  # the primary, then its replicas
        self._seeds = list(location.addresses)
        self._lock = threading.Lock()

    def locate(self, key: bytes) -> Address:
        if key_slot(key) not in self._slots:
            self.refresh()
        if nodes := self._slots.get(key_slot(key)):
            return nodes[0]
        raise ConnectionError("no shard of the cluster serves this queue's slot")

    def refresh(self) -> None:
        # Rotating the seeds keeps one node's stale view, or silence, from being asked for ever.
        with self._lock:
            self._seeds = seeds = [*self._seeds[1:], self._seeds[0]]
        nodes = [ClusterNode(host, port) for host, port in seeds]
        try:
            client: Any = RedisCluster(
                startup_nodes=nodes, require_full_coverage=False, **self._client_options()
            )
        except RedisClusterException as error:
            cause = error.__cause__
            raise cause if isinstance(cause, RedisError) else ConnectionError(error) from None
        with client:
            cache = client.nodes_manager.slots_cache
            slots = {slot: [(n.host, n.port) for n in nodes] for slot, nodes in cache.items()}
            known = [(node.host, node.port) for node in client.get_nodes()]
        with self._lock:
            self._seeds = list(dict.fromkeys([*self._seeds, *known]))
            if self._slots and slots != self._slots:
                self.epoch += 1
            self._slots = slots

    def lists_replica(self, key: bytes) -> bool:
        return len(self._slots.get(key_slot(key), ())) > 1


def topology_for(location: Location) -> Topology:
    return {"single": Topology, "sentinel": _Sentinels, "cluster": _Cluster}[location.kind](
        location
    )
