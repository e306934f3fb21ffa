"""Cancels an interrupted job's database queries, since a job can't stop while it waits for one.

A framework keeps a `QueryCanceller` for each connection, and tells it when the connection is used
and when it is closed or returned to a pool.
"""

import logging
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from redis_tasks.errors import Interrupt
from redis_tasks.execution import drivers
from redis_tasks.execution.attempt import Attempt, current_attempt
from redis_tasks.execution.reporting import log_job

CLEAN_UP = 3.0  # seconds for the queries that a job starts after its interrupt, as in `finally`
_AGAIN_AFTER = 0.5  # a cancel is repeated, because it can reach the server before its query
_FOLLOW_FOR = 10.0
_MAX_CANCELS = 3  # PgBouncer ignores cancels for a client that is waiting for a session


class QueryCanceller:
    """Tracks which job is using one connection, so that a cancel never hits another job."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._attempt: Attempt | None = None
        self._raw: Any = None
        self._connect: Any = None
        self._mysql_id: int | None = None
        self._spared_until = 0.0
        self._cancels = 0
        self._hit = False
        with _registering:
            _cancellers.add(self)

    def use(self, raw: Any, connect: Callable[[], Any]) -> None:
        """Note that the calling job will use the connection `raw`. `connect` opens another."""
        attempt = current_attempt.get()
        with self._lock:
            if attempt is not self._attempt or raw is not self._raw:
                self._attempt, self._raw, self._connect = attempt, raw, connect
                self._spared_until, self._cancels = 0.0, 0
            self._hit, self._mysql_id = False, drivers.mysql_id(raw)
            if attempt is not None and attempt.interrupt and not self._spared_until:
                self._spared_until = time.monotonic() + CLEAN_UP
                cancel(attempt)

    def raise_if_overdue(self) -> None:
        """Refuse a new query of an interrupted job. Only this stops an async job's thread."""
        attempt = self._attempt
        if attempt is not None and attempt.interrupt and 0 < self._spared_until < time.monotonic():
            raise attempt.interrupt

    def interrupt(self) -> type[Interrupt] | None:
        """Return what to raise in place of the last query's result, if it was cancelled."""
        attempt = self._attempt
        return attempt.interrupt if attempt is not None and self._hit else None

    def was_cut_short(self, error: BaseException) -> bool:
        """Return whether this exception in a query may have left the connection unusable."""
        if drivers.is_sqlite(self._raw):
            return False
        if isinstance(error, Interrupt):
            return drivers.is_busy(self._raw) is not False
        # A signal's handler may have raised it, as for Celery's soft time limit.
        if (busy := drivers.is_busy(self._raw)) and (attempt := self._attempt):
            with self._lock:
                self._cancel(attempt)
        return bool(busy)

    def cancel(self, attempt: Attempt) -> None:
        with self._lock:
            if self._attempt is attempt and time.monotonic() > self._spared_until:
                self._cancel(attempt)

    def release(self) -> bool:
        """Detach the job from the connection. Return True if a late cancel may still hit it."""
        with self._lock:
            attempt, raw = self._attempt, self._raw
            if attempt is not None and attempt.interrupt:
                self._cancel(attempt)  # the interrupt may have ended only the wait
            unsafe = self._cancels > 0 and not drivers.is_sqlite(raw)
            self._attempt = self._raw = self._connect = None
            self._cancels = 0
            return unsafe

    def _cancel(self, attempt: Attempt) -> None:
        busy = drivers.is_busy(self._raw)
        if busy is False:
            return
        self._cancels += 1
        self._hit = True
        if busy and self._cancels > _MAX_CANCELS:
            return drivers.hang_up(self._raw)
        try:
            drivers.cancel(self._raw, self._mysql_id, self._connect)
        except Exception as error:
            log_job(logging.WARNING, attempt, f"has a query that can't be cancelled: {error}")
            drivers.hang_up(self._raw)


def cancel(attempt: Attempt) -> None:
    """Keep cancelling the job's queries, from another thread, while it holds a connection."""
    with _registering:
        if id(attempt) not in _followed and _cancellers_of(attempt):
            threading.Thread(
                target=_follow, args=[attempt], name="query cancel", daemon=True
            ).start()
            _followed.add(id(attempt))


def _follow(attempt: Attempt) -> None:
    until = time.monotonic() + _FOLLOW_FOR
    while True:
        with _registering:
            if time.monotonic() > until or not (cancellers := _cancellers_of(attempt)):
                return _followed.discard(id(attempt))
        for canceller in cancellers:
            canceller.cancel(attempt)
        time.sleep(_AGAIN_AFTER)


def _cancellers_of(attempt: Attempt) -> list[QueryCanceller]:
    return [canceller for canceller in _cancellers if canceller._attempt is attempt]


_cancellers: weakref.WeakSet[QueryCanceller] = weakref.WeakSet()
_followed: set[int] = set()
_registering = threading.Lock()
