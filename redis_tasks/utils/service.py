"""Background work that repeats, and that logs its errors and backs off instead of dying."""

import threading
import time
from collections.abc import Callable
from typing import Self

from redis_tasks.utils.clock import NEVER, backoff
from redis_tasks.utils.log import ErrorThrottle


class Service:
    """Calls `tick` again and again. `tick` returns the seconds until it is due next, or NEVER.

    Errors of the `expected` classes are logged without a traceback.
    """

    def __init__(
        self,
        name: str,
        tick: Callable[[], float],
        *,
        expected: tuple[type[Exception], ...] = (ConnectionError,),
        max_backoff: float = 5.0,
    ) -> None:
        self.name = name
        self.due = NEVER  # by `time.monotonic()`
        self.errors = ErrorThrottle(name, expected)
        self.has_run = threading.Event()
        self._tick, self._max_backoff = tick, max_backoff
        self._retry_at = 0.0
        self._stopped = False
        self._ticking = threading.Lock()
        self._thread = ServiceThread(name, self)

    def start(self, beside: "Service | None" = None) -> Self:
        """Tick now, in a thread of its own or in the one that runs `beside`."""
        if beside:
            self._thread = beside._thread
            self._thread.add(self)
        self.wake()
        return self

    def wake(self) -> None:
        """Tick as soon as possible. After an error, the backoff still has to pass."""
        self._thread.schedule(self, self._retry_at)

    def run_once(self) -> None:
        """Tick in the calling thread, and work out when the next tick is due."""
        with self._ticking:
            self.due, started = NEVER, time.monotonic()  # a `wake` during the tick lowers this
            if self._stopped:
                return
            try:
                due = self._tick() + time.monotonic()
                self.errors.clear()
            except Exception as error:
                self.errors.report(error)
                due = self._retry_at = started + backoff(self.errors.count, self._max_backoff)
                self.due = NEVER
            self.has_run.set()
        self._thread.set_due(self, due)

    def stop(self, timeout: float) -> None:
        """Start no more ticks, and wait up to `timeout` seconds for one that is under way."""
        self._stopped = True
        if self._ticking.acquire(timeout=timeout):
            self._ticking.release()

    def wait_until_idle(self, timeout: float) -> None:
        """Wait until no further tick is due."""
        self._thread.join(timeout)


class ServiceThread:
    """Runs one or more services. The thread ends when none of them has a next tick."""

    def __init__(self, name: str, first: Service) -> None:
        self._name, self._services = name, [first]
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def add(self, service: Service) -> None:
        self._services.append(service)

    def set_due(self, service: Service, due: float) -> None:
        """Bring a service's next tick forward. A later time than it has already is ignored."""
        with self._changed:
            service.due = min(service.due, due)
            self._changed.notify()

    def schedule(self, service: Service, due: float) -> None:
        """Like `set_due`, and start the thread if it isn't running."""
        with self._changed:
            self.set_due(service, due)
            if self._thread is None:
                thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                thread.start()
                self._thread = thread

    def join(self, timeout: float) -> None:
        if thread := self._thread:
            thread.join(timeout)

    def _run(self) -> None:
        while self._wait_until_due():
            for service in self._services:
                if service.due <= time.monotonic():
                    service.run_once()

    def _wait_until_due(self) -> bool:
        """Return False if nothing will ever be due, and the thread should end."""
        with self._changed:
            while (due := min(service.due for service in self._services)) > time.monotonic():
                if due == NEVER:
                    self._thread = None
                    return False
                self._changed.wait(due - time.monotonic())
        return True
