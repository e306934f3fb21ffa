"""Looks for jobs on the queues that have no blocking wait, with one thread and one connection."""

import time
from collections.abc import Callable
from typing import NamedTuple

from redis_tasks.broker import RedisBroker
from redis_tasks.broker.queues import with_any_key
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.keys import Keys
from redis_tasks.utils.service import Service
from redis_tasks.worker.common.many_queues import command_groups

_POLL_EVERY = 0.05
_SLOW_POLL_EVERY = 0.5  # for a cluster, where each queue takes a command, and after errors


class _Wait(NamedTuple):
    keys: Keys
    epoch: int | None
    then: Callable[[], None]


class Poller:
    def __init__(self, broker: RedisBroker) -> None:
        self._broker, self._client = broker, broker.client()
        self._waits: set[_Wait] = set()
        self._slow_poll_at = 0.0
        Service("polling queues", self._tick).start()

    def add(self, keys: Keys, epoch: int | None, then: Callable[[], None]) -> None:
        """Call `then` when the queue has a job, or after a failover or a lost connection.

        With no `epoch`, call it as soon as the server answers.
        """
        self._waits.add(_Wait(keys, epoch, then))

    def _tick(self) -> float:
        waits, settings = list(self._waits), self._broker.settings
        if (now := time.monotonic()) >= self._slow_poll_at:
            self._slow_poll_at = now + _SLOW_POLL_EVERY
        else:  # a queue whose claims keep failing isn't retried at the quick pace
            waits = [wait for wait in waits if wait.epoch is not None]
        pause = _SLOW_POLL_EVERY if settings.url.is_cluster else _POLL_EVERY
        for group in command_groups(settings, waits):
            try:
                ready = with_any_key(self._client, [wait.keys for wait in group], ["ready"])
            except BrokerUnavailable:  # the supervisor reports an outage
                pause = _SLOW_POLL_EVERY
                continue
            for wait in group:
                if wait.keys in ready or wait.epoch != self._broker.topology.epoch:
                    self._waits.remove(wait)
                    wait.then()
        return pause
