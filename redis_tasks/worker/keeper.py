"""The supervisor's thread for one queue: renews leases, and recovers the jobs of the dead."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from redis.exceptions import RedisError, ResponseError

from redis_tasks.broker import Broker, leases
from redis_tasks.broker.consumer import Consumer
from redis_tasks.broker.link import backoff
from redis_tasks.run import Run
from redis_tasks.worker.forwarder import Forwarder
from redis_tasks.worker.logs import Trouble
from redis_tasks.worker.recovery import Death, judge


class Keeper:
    def __init__(
        self,
        broker: Broker,
        queue: str,
        consumers: Callable[[], dict[str, bytes]],
        changed: Callable[[], None],
    ) -> None:
        self.suspects = 0
        self.trouble = Trouble(f"leases of queue {queue}")
        self.deaths: deque[Death] = deque()  # each stays until its jobs are safe
        self._broker, self._queue = broker, queue
        self._consumers, self._changed = consumers, changed
        self._keys, self._link = broker.keys(queue), broker.link()
        self._due = threading.Event()
        self.forwarder = Forwarder(broker, queue)
        threading.Thread(target=self._keep, name=f"keep:{queue}", daemon=True).start()

    def hurry(self) -> None:
        self._due.set()

    def _keep(self) -> None:
        settings, trouble = self._broker.settings, self.trouble
        while True:
            self._due.clear()
            started = time.monotonic()
            try:
                self._round()
                trouble.clear()
                pause = settings.renewal_interval
            except Exception as error:
                trouble.report(error, expected=isinstance(error, RedisError))
                pause = backoff(trouble.count, settings.renewal_interval / 2)
            self._changed()
            self._due.wait(started + pause - time.monotonic())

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
        self.suspects = renewal.suspects
        if renewal.outgoing:
            self.forwarder.hurry()
        for consumer in renewal.expired:
            if self._sweep(consumer, None):
                self.hurry()  # some may be suspects now

    def _sweep(self, name: str, death: Death | None) -> list[Run]:
        consumer = Consumer(self._link, self._keys, name, self._broker.settings.lease, Run)
        return consumer.sweep(partial(judge, self._queue, death), even_if_leased=death is not None)
