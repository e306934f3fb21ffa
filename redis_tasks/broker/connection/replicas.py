"""Confirms that a send has reached a replica, because a failover loses unreplicated writes."""

import re
import time

from redis.exceptions import ResponseError

from redis_tasks.broker.connection.client import Client, is_transient
from redis_tasks.broker.connection.pool import Unconfirmed
from redis_tasks.broker.connection.topology import Topology
from redis_tasks.config.settings import EveryReplica
from redis_tasks.config.url import Address
from redis_tasks.utils.log import log

_WAIT_MS = 200
_RECOUNT_AFTER = 1.0  # seconds between counts while a replica is missing
_ASK_AGAIN_AFTER = 60.0  # seconds before looking for new replicas, or retrying a denied WAIT


class Replicas:
    """Tracks how many replicas each primary has, and waits for them after a write."""

    def __init__(self, topology: Topology, setting: int) -> None:
        self._topology = topology
        self._minimum, self._every_replica = int(setting), isinstance(setting, EveryReplica)
        self._wanted: dict[Address, int] = {}
        # Each primary maps to the number of replicas to wait for, and the time to recount them.
        self._counts: dict[Address, tuple[int, float]] = {}
        self._denied: dict[Address, float] = {}  # when each server last denied WAIT

    def confirm(self, client: Client, key: bytes) -> None:
        """Wait until replicas have the client's last write, or raise so that it is resent."""
        address = client.address(key)
        if address in self._denied and time.monotonic() < self._denied[address] + _ASK_AGAIN_AFTER:
            return
        count, recount_at = self._counts.get(address, (0, 0.0))
        if time.monotonic() >= recount_at:
            count = self._recount(client, key, address)
        if count and not self._wait(client, key, address, count):
            self._topology.refresh()
            self._recount(client, key, address)
            raise Unconfirmed("no replica confirmed the job")

    def _wait(self, client: Client, key: bytes, address: Address, count: int) -> bool:
        """Return whether enough replicas confirmed. A denied WAIT passes: the job is stored."""
        try:
            return bool(client.call(key, (b"WAIT", count, _WAIT_MS), same_connection=True) >= count)
        except ResponseError as error:
            # An error about "replica instances" means that the server has just been demoted.
            if is_transient(error) or "replica instances" in str(error):
                raise Unconfirmed(str(error)) from error
            if address not in self._denied:
                log.warning("Redis at %s:%s denies WAIT: a failover may lose jobs", *address)
            self._denied[address] = time.monotonic()
            return True

    def _recount(self, client: Client, key: bytes, address: Address) -> int:
        """Work out, cache and return the number of replicas to wait for."""
        lags = _lags(client, key)
        wanted = self._wanted[address] = self._count_wanted(key, address, len(lags or ()))
        count = min(self._count_live(key, lags, wanted), wanted)
        if count < wanted and self._topology.failing_over(key, address):
            count = wanted  # the missing replica is the new primary
        if count < self._counts.get(address, (wanted,))[0]:
            message = "Redis at %s:%s has %s replicas, not %s: a failover may lose jobs"
            log.warning(message, *address, count, wanted)
        pause = _RECOUNT_AFTER if count < wanted else _ASK_AGAIN_AFTER
        self._counts[address] = count, time.monotonic() + pause
        return count

    def _count_wanted(self, key: bytes, address: Address, online: int) -> int:
        """Return how many replicas should confirm a write.

        The number never falls, because a replica that has left may be the one being promoted.
        """
        if not self._every_replica:
            return self._minimum
        before = self._wanted.get(address) or self._topology.live_replicas(key) or 0
        return max(self._minimum, before, online)

    def _count_live(self, key: bytes, lags: list[int] | None, wanted: int) -> int:
        """Return how many replicas can be expected to confirm a write."""
        online = wanted if lags is None else len(lags)
        responsive = sum(lag <= 1 for lag in lags or ())
        if responsive >= min(online, wanted):
            return responsive
        # A silent replica may be dead, or cut off and about to be promoted. Ask Sentinel or the
        # cluster, which can tell the two apart.
        listed = self._topology.live_replicas(key)
        return online if listed is None else min(online, max(responsive, listed))


def _lags(client: Client, key: bytes) -> list[int] | None:
    """Return the seconds since each online replica last answered, or None if INFO is denied."""
    try:
        report = client.call(key, (b"INFO", b"replication"), same_connection=True)
    except ResponseError:
        return None
    return [int(lag) for lag in re.findall(rb"state=online.*?lag=(\d+)", report)]


def may_wait(client: Client, key: bytes) -> bool:
    """Return whether the server that holds `key` lets this user run WAIT."""
    try:
        client.call(key, (b"WAIT", 0, 1))
    except ResponseError as error:
        if is_transient(error):
            raise
        return False
    return True
