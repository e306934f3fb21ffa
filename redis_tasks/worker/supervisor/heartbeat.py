"""The supervisor's work for each queue: renewing leases, and recovering the jobs of the dead."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from redis.exceptions import RedisError, ResponseError

from redis_tasks.broker import RedisBroker, leases
from redis_tasks.broker.connection.client import backoff
from redis_tasks.broker.consumer import Consumer
from redis_tasks.broker.inspector import read_job
from redis_tasks.execution import quarantine
from redis_tasks.execution.attempt import Attempt
from redis_tasks.protocol.message import NO_HISTORY
from redis_tasks.worker.common.forwarder import Forwarder
from redis_tasks.worker.common.logs import ErrorThrottle
from redis_tasks.worker.supervisor.recovery import ChildExit, judge


class HeartbeatThread:
    """Runs the keeper of one queue; or of several, in a worker that serves very many."""

    def __init__(self, broker: RedisBroker, changed: Callable[[], None]) -> None:
        self.client = broker.client()
        self.heartbeats: list[Heartbeat] = []
        self.wake = threading.Event()
        self._changed = changed
        threading.Thread(target=self._run, name="keeper", daemon=True).start()

    def _run(self) -> None:
        self.wake.wait()
        while True:
            self.wake.clear()
            for heartbeat in self.heartbeats:
                if heartbeat.due <= time.monotonic():
                    heartbeat.keep()
            self._changed()
            self.wake.wait(min(heartbeat.due for heartbeat in self.heartbeats) - time.monotonic())


class Heartbeat:
    def __init__(
        self,
        broker: RedisBroker,
        queue: str,
        consumers: Callable[[], dict[str, bytes]],
        thread: HeartbeatThread,
    ) -> None:
        self.suspects = 0
        self.group_size = quarantine.ALONE  # of the suspect that is next
        self.stalled: list[bytes] = []  # jobs whose process can't ask whether they are cancelled
        self.cancelled: set[bytes] = set()  # those of them that are
        self.due = 0.0
        self.errors = ErrorThrottle(f"leases of queue {queue}")
        self.exits: deque[ChildExit] = deque()  # each stays until its jobs are safe
        self._broker, self._queue = broker, queue
        self._consumers, self._thread = consumers, thread
        self._keys, self._client = broker.keys(queue), thread.client
        self.forwarder = Forwarder(broker, queue)
        thread.heartbeats.append(self)
        self.hurry()

    def hurry(self) -> None:
        self.due = 0.0
        self._thread.wake.set()

    def keep(self) -> None:
        interval, started = self._broker.settings.renewal_interval, time.monotonic()
        self.due = started + interval
        try:
            self._round()
            self.errors.clear()
        except Exception as error:
            self.errors.report(error, expected=isinstance(error, RedisError))
            self.due = started + backoff(self.errors.count, interval / 2)

    def _round(self) -> None:
        try:
            while self.exits:
                self._sweep(self.exits[0].consumer, self.exits[0])
                self.exits.popleft()
        except ResponseError:
            self._renew()  # one list that can't be swept must not cost the living their leases
            raise
        self._renew()

    def _renew(self) -> None:
        renewal = leases.renew(self._client, self._keys, self._broker.settings, self._consumers())
        if renewal.suspects and (body := leases.next_suspect(self._client, self._keys)):
            self.group_size = quarantine.size_in_quarantine(read_job(body).history or NO_HISTORY)
        self.suspects = renewal.suspects
        stalled = self.stalled
        self.cancelled = (
            leases.cancelled_among(self._client, self._keys, stalled) if stalled else set()
        )
        if renewal.outgoing:
            self.forwarder.hurry()
        for consumer in renewal.expired:
            if self._sweep(consumer, None):
                self.hurry()  # some may be suspects now

    def _sweep(self, name: str, child_exit: ChildExit | None) -> list[Attempt]:
        consumer = Consumer(self._client, self._keys, name, self._broker.settings.lease, Attempt)
        read_progress = partial(leases.saved_progress, self._client, self._keys)
        decide = partial(judge, self._queue, child_exit, read_progress)
        return consumer.sweep(decide, even_if_leased=child_exit is not None)
