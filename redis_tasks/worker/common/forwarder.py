"""Delivers what one queue's jobs leave for other queues, in a thread, since those may be away."""

import threading
import time

from redis_tasks.broker import RedisBroker
from redis_tasks.broker.connection.client import backoff
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.worker.common.logs import ErrorThrottle


class Forwarder:
    def __init__(self, broker: RedisBroker, queue: str) -> None:
        self._broker, self._queue = broker, queue
        self._errors = ErrorThrottle(f"next steps of queue {queue}")
        self._lock = threading.Lock()
        self._wanted = False
        self._thread: threading.Thread | None = None

    def hurry(self) -> None:
        with self._lock:
            self._wanted = True
            if self._thread is None:
                self._thread = threading.Thread(target=self._forward, name="forward", daemon=True)
                self._thread.start()

    def finish(self, deadline: float) -> None:
        """What is left at the deadline stays in Redis, for the next worker."""
        if thread := self._thread:
            thread.join(deadline - time.monotonic())

    def _forward(self) -> None:
        while True:
            with self._lock:
                if not self._wanted:
                    self._thread = None
                    return
                self._wanted = False
            try:
                self._broker.producer.forward(self._queue)
                self._errors.clear()
            except Exception as error:
                self._errors.report(error, expected=isinstance(error, BrokerUnavailable))
                self._wanted = True
                time.sleep(backoff(self._errors.count, 2.0))
