"""Cancels the database queries of an interrupted job, which can't stop while it waits for one.

An integration keeps a `Guard` for each connection, and tells it when the connection is used and
when it is closed or returned to a pool.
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
from redis_tasks.execution.transitions import note

CLEAN_UP = 3.0  # for the queries that a job starts after its interrupt, as in a `finally` block
_AGAIN_AFTER = 0.5  # a cancel can overtake its query
_FOLLOW_FOR = 10.0
_MAX_CANCELS = 3  # PgBouncer ignores them for a client that waits for a session


class Guard:
    """Knows which job is using one connection. It can't change hands during a cancel."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._run: Attempt | None = None
        self._raw: Any = None
        self._connect: Any = None
        self._mysql_id: int | None = None
        self._spared_until = 0.0
        self._cancels = 0
        self._hit = False
        with _registering:
            _guards.add(self)

    def use(self, raw: Any, connect: Callable[[], Any]) -> None:
        """The calling job will use the driver's connection `raw`. `connect` opens another."""
        run = current_attempt.get()
        with self._lock:
            if run is not self._run or raw is not self._raw:
                self._run, self._raw, self._connect = run, raw, connect
                self._spared_until, self._cancels = 0.0, 0
            self._hit, self._mysql_id = False, drivers.mysql_id(raw)
            if run is not None and run.interrupt and not self._spared_until:
                self._spared_until = time.monotonic() + CLEAN_UP
                cancel(run)

    def raise_if_overdue(self) -> None:
        """Before a query. Nothing else stops the thread that an `async def` job was waiting for."""
        run = self._run
        if run is not None and run.interrupt and 0 < self._spared_until < time.monotonic():
            raise run.interrupt

    def interrupt(self) -> type[Interrupt] | None:
        """After a query: what to raise in place of its result or error, if it was cancelled."""
        run = self._run
        return run.interrupt if run is not None and self._hit else None

    def may_be_mid_reply(self) -> bool:
        """After an interrupt has broken off a query: whether the connection is of no more use."""
        return not drivers.is_sqlite(self._raw) and drivers.is_busy(self._raw) is not False

    def cancel(self, run: Attempt) -> None:
        with self._lock:
            if self._run is run and time.monotonic() > self._spared_until:
                self._cancel(run)

    def release(self) -> bool:
        """Before a close or a return to a pool. True if a late cancel could still hit it."""
        with self._lock:
            run, raw = self._run, self._raw
            if run is not None and run.interrupt:
                self._cancel(run)  # the interrupt may have broken off the wait, but not the query
            unsafe = self._cancels > 0 and not drivers.is_sqlite(raw)
            self._run = self._raw = self._connect = None
            self._cancels = 0
            return unsafe

    def _cancel(self, run: Attempt) -> None:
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
            note(logging.WARNING, run, f"has a query that can't be cancelled: {error}")
            drivers.hang_up(self._raw)


def cancel(run: Attempt) -> None:
    """Keep cancelling the job's queries, from another thread, while it holds a connection."""
    with _registering:
        if id(run) not in _followed and _guards_of(run):
            threading.Thread(target=_follow, args=[run], name="query cancel", daemon=True).start()
            _followed.add(id(run))


def _follow(run: Attempt) -> None:
    until = time.monotonic() + _FOLLOW_FOR
    while True:
        with _registering:
            if time.monotonic() > until or not (guards := _guards_of(run)):
                return _followed.discard(id(run))
        for guard in guards:
            guard.cancel(run)
        time.sleep(_AGAIN_AFTER)


def _guards_of(run: Attempt) -> list[Guard]:
    return [guard for guard in _guards if guard._run is run]


_guards: weakref.WeakSet[Guard] = weakref.WeakSet()
_followed: set[int] = set()
_registering = threading.Lock()
