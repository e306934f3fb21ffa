"""Confirms that a send has reached a replica, since a failover forgets whatever hasn't."""

import logging
import re
import time

from redis.exceptions import ResponseError

from redis_tasks.broker.link import Link, is_passing
from redis_tasks.broker.pool import Unconfirmed
from redis_tasks.broker.topology import Topology
from redis_tasks.url import Address

log = logging.getLogger("redis_tasks")
_WAIT_MS = 200
_RECOUNT_AFTER = 1.0
_ASK_AGAIN_AFTER = 60.0  # a server that has denied WAIT


class Replicas:
    def __init__(self, topology: Topology, wanted: int) -> None:
        self._topology = topology
        self._wanted = wanted
        self._counts: dict[Address, tuple[int, float]] = {}  # how many to wait for, and since when
        self._denied: dict[Address, float] = {}  # when each server last denied WAIT

    def confirm(self, link: Link, key: bytes) -> None:
        """Wait for the write that `link` has just made, or raise so that it is made again."""
        address = link.address(key)
        if address in self._denied and time.monotonic() < self._denied[address] + _ASK_AGAIN_AFTER:
            return
        count, counted = self._counts.get(address, (0, -_RECOUNT_AFTER))
        if count < self._wanted and time.monotonic() - counted >= _RECOUNT_AFTER:
            count = self._recount(link, key, address)
        if count and not self._wait(link, key, address, count):
            self._topology.refresh()
            self._recount(link, key, address)
            raise Unconfirmed("no replica confirmed the job")

    def _wait(self, link: Link, key: bytes, address: Address, count: int) -> bool:
        """Returns False if too few replicas confirmed. A denial passes, since the job is stored."""
        try:
            return bool(link.call(key, (b"WAIT", count, _WAIT_MS), follow_up=True) >= count)
        except ResponseError as error:
            if is_passing(error) or "replica instances" in str(error):  # it has just been demoted
                raise Unconfirmed(str(error)) from error
            if address not in self._denied:
                log.warning("Redis at %s:%s denies WAIT: a failover may lose jobs", *address)
            self._denied[address] = time.monotonic()
            return True

    def _recount(self, link: Link, key: bytes, address: Address) -> int:
        count = min(self._live(link, key), self._wanted)
        if count < self._wanted and self._topology.failing_over(key, address):
            count = self._wanted  # the missing replica is the new primary
        if count < self._counts.get(address, (self._wanted,))[0]:
            message = "Redis at %s:%s has %s replicas, not %s: a failover may lose jobs"
            log.warning(message, *address, count, self._wanted)
        self._counts[address] = count, time.monotonic()
        return count

    def _live(self, link: Link, key: bytes) -> int:
        try:
            report = link.call(key, (b"INFO", b"replication"), follow_up=True)
        except ResponseError:  # an ACL may deny INFO
            online, prompt = self._wanted, 0
        else:
            lags = [int(lag) for lag in re.findall(rb"state=online.*?lag=(\d+)", report)]
            online, prompt = len(lags), sum(lag <= 1 for lag in lags)
        if prompt >= min(online, self._wanted):
            return prompt
        # A silent replica may be dead, or cut off and about to be promoted. Others know which.
        listed = self._topology.live_replicas(key)
        return online if listed is None else min(online, max(prompt, listed))


def may_wait(link: Link, key: bytes) -> bool:
    """Whether the server that holds `key` lets this user confirm sends."""
    try:
        link.call(key, (b"WAIT", 0, 1))
    except ResponseError as error:
        if is_passing(error):
            raise
        return False
    return True
