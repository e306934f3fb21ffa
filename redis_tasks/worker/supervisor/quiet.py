"""Renews the leases of many quiet queues together, which costs Redis about one command for each."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from redis_tasks.broker import RedisBroker
from redis_tasks.broker.leases import renew_quiet
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.keys import Keys
from redis_tasks.worker.supervisor.heartbeat import Heartbeat

_REGISTER_EVERY = 30.0


class QuietQueues:
    """Stands in for heartbeats while their queues are quiet, and wakes them when they aren't.

    A queue is quiet if it has no job for a worker, and none of its leases has run out. The first
    queue is never treated as quiet, so that `status` finds a fresh description of the worker there.
    """

    def __init__(
        self,
        broker: RedisBroker,
        heartbeats: Mapping[str, Heartbeat],
        consumers: Callable[[], list[str]],
    ) -> None:
        self._broker, self._client = broker, broker.client()
        self._heartbeats, self._consumers = heartbeats, consumers
        self._safe_until: dict[Keys, int] = {}  # it has the quiet queues
        self._register_at = 0.0

    def tick(self) -> float:
        by_queue, settings = dict(self._heartbeats), self._broker.settings
        first_queue, others = next(iter(by_queue)), list(by_queue.values())[1:]
        asked = {each.keys: self._safe_until.get(each.keys, 0) for each in others}
        self._safe_until = {}
        with suppress(BrokerUnavailable):  # the heartbeats take over, and report the error
            if consumers := self._consumers():
                self._safe_until = renew_quiet(self._client, asked, settings.lease, consumers)
        for heartbeat in others:
            was_quiet, heartbeat.is_quiet = heartbeat.is_quiet, heartbeat.keys in self._safe_until
            if was_quiet and not heartbeat.is_quiet:
                heartbeat.service.wake()
        if self._safe_until and time.monotonic() >= self._register_at:
            self._register_at = time.monotonic() + _REGISTER_EVERY
            with suppress(BrokerUnavailable):  # `status` reads only the queues that are listed
                self._broker.register_queue(first_queue)
        return settings.renewal_interval
