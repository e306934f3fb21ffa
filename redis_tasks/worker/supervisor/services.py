"""The supervisor's background work: finding queues, and the end of a burst."""

import time
from collections.abc import Callable
from contextlib import suppress

from redis_tasks.broker import RedisBroker, leases
from redis_tasks.broker.queues import DISCOVER_EVERY
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.utils.clock import NEVER
from redis_tasks.worker.common.many_queues import MAX_WATCHED_QUEUES, command_groups

_FORGET_EVERY = 3600.0
_BURST_SCAN_EVERY = 0.02


class Discovery:
    """Finds the queues that have been sent to, and forgets those that have long been unused."""

    def __init__(self, broker: RedisBroker, named: list[str], changed: Callable[[], None]) -> None:
        self.queues = set(named)  # it is replaced, never changed, since another thread reads it
        self._broker, self._named, self._changed = broker, named, changed
        self._forget_at = 0.0

    def tick(self) -> float:
        new = self._broker.known_queues() - self.queues
        if len(self.queues) + len(new) > MAX_WATCHED_QUEUES:  # an empty queue isn't worth polling
            groups = command_groups(self._broker.settings, new)
            new = {queue for group in groups for queue in self._in_use(group)}
        if new:
            self.queues = self.queues | new
            self._changed()
        if time.monotonic() >= self._forget_at:
            self._forget_at = time.monotonic() + _FORGET_EVERY
            with suppress(BrokerUnavailable):
                self._broker.forget_unused_queues(spare=self._named)
        return DISCOVER_EVERY

    def _in_use(self, queues: list[str]) -> list[str]:
        try:
            return self._broker.queues_in_use(queues)
        except BrokerUnavailable:  # a shard may be down
            return []


class Burst:
    """Calls `finished` once no job is ready, and none is held by this worker or by a dead one."""

    def __init__(
        self,
        broker: RedisBroker,
        queues: Callable[[], list[str]],
        our_consumers: Callable[[], set[str]],
        finished: Callable[[], None],
    ) -> None:
        self._broker, self._client = broker, broker.client()
        self._queues, self._our_consumers, self._finished = queues, our_consumers, finished
        self._first_deadlines: dict[tuple[str, str], int] = {}
        self._last_idle_scan: object = None

    def tick(self) -> float:
        idle, versions = True, {}
        for queue in self._queues():
            backlog = leases.backlog(self._client, self._broker.keys(queue))
            ours = self._our_consumers()
            idle &= not backlog.waiting
            for consumer, deadline in backlog.holding.items():
                # Another worker has shown that it is alive once the end of its lease has moved.
                renewed = deadline > self._first_deadlines.setdefault((queue, consumer), deadline)
                idle &= renewed and consumer not in ours
            versions[queue] = {name: backlog.versions.get(name) for name in ours}
        # Finish only after two identical idle scans. During one scan, a job may send another to a
        # queue that the scan has already passed.
        if idle and versions == self._last_idle_scan:
            self._finished()
            return NEVER
        self._last_idle_scan = versions if idle else None
        return _BURST_SCAN_EVERY
