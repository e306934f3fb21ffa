"""The supervisor's work for each queue: renewing leases, and recovering the jobs of the dead."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from redis.exceptions import RedisError, ResponseError

from redis_tasks.broker import Broker, leases
from redis_tasks.broker.connection.client import backoff
from redis_tasks.broker.consumer import Consumer
from redis_tasks.broker.inspector import read_job
from redis_tasks.execution import quarantine
from redis_tasks.execution.attempt import Run
from redis_tasks.protocol.message import NO_PAST
from redis_tasks.worker.common.forwarder import Forwarder
from redis_tasks.worker.common.logs import Trouble
from redis_tasks.worker.supervisor.recovery import Death, judge


class KeeperThread:
    """Runs the keeper of one queue; or of several, in a worker that serves very many."""

    def __init__(self, broker: Broker, changed: Callable[[], None]) -> None:
        self.link = broker.link()
        self.keepers: list[Keeper] = []
        self.wake = threading.Event()
        self._changed = changed
        threading.Thread(target=self._run, name="keeper", daemon=True).start()

    def _run(self) -> None:
        self.wake.wait()
        while True:
            self.wake.clear()
            for keeper in self.keepers:
                if keeper.due <= time.monotonic():
                    keeper.keep()
            self._changed()
            self.wake.wait(min(keeper.due for keeper in self.keepers) - time.monotonic())


class Keeper:
    def __init__(
        self,
        broker: Broker,
        queue: str,
        consumers: Callable[[], dict[str, bytes]],
        thread: KeeperThread,
    ) -> None:
        self.suspects = 0
        self.group_size = quarantine.ALONE  # of the suspect that is next
        self.stalled: list[bytes] = []  # jobs whose process can't ask whether they are cancelled
        self.cancelled: set[bytes] = set()  # those of them that are
        self.due = 0.0
        self.trouble = Trouble(f"leases of queue {queue}")
        self.deaths: deque[Death] = deque()  # each stays until its jobs are safe
        self._broker, self._queue = broker, queue
        self._consumers, self._thread = consumers, thread
        self._keys, self._link = broker.keys(queue), thread.link
        self.forwarder = Forwarder(broker, queue)
        thread.keepers.append(self)
        self.hurry()

    def hurry(self) -> None:
        self.due = 0.0
        self._thread.wake.set()

    def keep(self) -> None:
        interval, started = self._broker.settings.renewal_interval, time.monotonic()
        self.due = started + interval
        try:
            self._round()
            self.trouble.clear()
        except Exception as error:
            self.trouble.report(error, expected=isinstance(error, RedisError))
            self.due = started + backoff(self.trouble.count, interval / 2)

    def _round(self) -> None:
        try:
            while self.deaths:
                self._sweep(self.deaths[0].consumer, self.deaths[0])
                self.deaths.popleft()
        except ResponseError:
            self._renew()  # one list that can't be swept must not cost the living their leases
            raise
        self._renew()

    def _renew(self) -> None:
        renewal = leases.renew(self._link, self._keys, self._broker.settings, self._consumers())
        if renewal.suspects and (body := leases.next_suspect(self._link, self._keys)):
            self.group_size = quarantine.size_in_quarantine(read_job(body).past or NO_PAST)
        self.suspects = renewal.suspects
        stalled = self.stalled
        self.cancelled = (
            leases.cancelled_among(self._link, self._keys, stalled) if stalled else set()
        )
        if renewal.outgoing:
            self.forwarder.hurry()
        for consumer in renewal.expired:
            if self._sweep(consumer, None):
                self.hurry()  # some may be suspects now

    def _sweep(self, name: str, death: Death | None) -> list[Run]:
        consumer = Consumer(self._link, self._keys, name, self._broker.settings.lease, Run)
        read_progress = partial(leases.saved_progress, self._link, self._keys)
        decide = partial(judge, self._queue, death, read_progress)
        return consumer.sweep(decide, even_if_leased=death is not None)
