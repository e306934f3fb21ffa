"""Confirms that a send has reached a replica, since a failover forgets whatever hasn't."""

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
_RECOUNT_AFTER = 1.0  # while a replica is missing
_ASK_AGAIN_AFTER = 60.0  # for new replicas, or for a WAIT that was denied


class Replicas:
    def __init__(self, topology: Topology, setting: int) -> None:
        self._topology = topology
        self._least, self._every_replica = int(setting), isinstance(setting, EveryReplica)
        self._wanted: dict[Address, int] = {}
        self._counts: dict[Address, tuple[int, float]] = {}  # how many to wait for, and until when
        self._denied: dict[Address, float] = {}  # when each server last denied WAIT

    def confirm(self, client: Client, key: bytes) -> None:
        """Wait for the write that `link` has just made, or raise so that it is made again."""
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
        """Returns False if too few replicas confirmed. A denial passes, since the job is stored."""
        try:
            return bool(client.call(key, (b"WAIT", count, _WAIT_MS), follow_up=True) >= count)
        except ResponseError as error:
            if is_transient(error) or "replica instances" in str(error):  # it has just been demoted
                raise Unconfirmed(str(error)) from error
            if address not in self._denied:
                log.warning("Redis at %s:%s denies WAIT: a failover may lose jobs", *address)
            self._denied[address] = time.monotonic()
            return True

    def _recount(self, client: Client, key: bytes, address: Address) -> int:
        lags = _lags(client, key)
        wanted = self._wanted[address] = self._count_wanted(key, address, len(lags or ()))
        count = min(self._live(key, lags, wanted), wanted)
        if count < wanted and self._topology.failing_over(key, address):
            count = wanted  # the missing replica is the new primary
        if count < self._counts.get(address, (wanted,))[0]:
            message = "Redis at %s:%s has %s replicas, not %s: a failover may lose jobs"
            log.warning(message, *address, count, wanted)
        pause = _RECOUNT_AFTER if count < wanted else _ASK_AGAIN_AFTER
        self._counts[address] = count, time.monotonic() + pause
        return count

    def _count_wanted(self, key: bytes, address: Address, online: int) -> int:
        """The number never falls, because a replica that has left may be the one being promoted."""
        if not self._every_replica:
            return self._least
        before = self._wanted.get(address) or self._topology.live_replicas(key) or 0
        return max(self._least, before, online)

    def _live(self, key: bytes, lags: list[int] | None, wanted: int) -> int:
        online = wanted if lags is None else len(lags)
        prompt = sum(lag <= 1 for lag in lags or ())
        if prompt >= min(online, wanted):
            return prompt
        # A silent replica may be dead, or cut off and about to be promoted. Others know which.
        listed = self._topology.live_replicas(key)
        return online if listed is None else min(online, max(prompt, listed))


def _lags(client: Client, key: bytes) -> list[int] | None:
    """The seconds since each online replica last answered, or None where INFO is denied."""
    try:
        report = client.call(key, (b"INFO", b"replication"), follow_up=True)
    except ResponseError:
        return None
    return [int(lag) for lag in re.findall(rb"state=online.*?lag=(\d+)", report)]


def may_wait(client: Client, key: bytes) -> bool:
    """Whether the server that holds `key` lets this user confirm sends."""
    try:
        client.call(key, (b"WAIT", 0, 1))
    except ResponseError as error:
        if is_transient(error):
            raise
        return False
    return True
