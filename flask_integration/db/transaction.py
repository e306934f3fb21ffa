"""What one transaction has done, and what becomes of the jobs that wait for it."""

import os
import weakref
from collections.abc import Callable, Iterable
from enum import Enum, IntEnum, auto
from itertools import groupby
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from flask_integration.db.held import Held, drop, release, release_or_log
from flask_integration.db.statements import Effect

CLOSED_WITH_WRITES = (
    "they waited for a commit, and the session was closed without one. Commit it, or send "
    "using(on_commit=False)"
)
AFTER_AN_ERROR = "they waited for a commit, and an error came first"
_ONE_OF_SEVERAL = (
    "they waited for several transactions, and one was rolled back. Choose the one to follow with "
    "using(session=...)"
)


class Stake(IntEnum):
    """How sure it is that a job which is sent now depends on the transaction."""

    NONE = 0  # the transaction has only read
    POSSIBLE = 1  # it has run a statement whose effect is unknown
    CERTAIN = 2  # it has written or locked rows, or the app has begun it explicitly


class End(Enum):
    COMMITTED = auto()
    ROLLED_BACK = auto()
    CLOSED = auto()  # the app has neither committed it nor rolled it back


class Transaction:
    """The outermost transaction of a session, or of a connection that no session has begun.

    It holds no strong reference to its owner or to a connection, so those can still be collected.
    """

    def __init__(self, owner: Session | Connection, explicit: bool = False) -> None:
        self.owner = weakref.ref(owner)
        self.explicit = explicit  # the app has called `begin()`
        self.writes = 0  # how many statements have written, without those that were rolled back
        self.has_added = False  # the session has been given a new object
        self.held: list[Held] = []
        self.ending = End.CLOSED  # a session's listeners set this before the end
        self.has_committed = False  # a session stays open for its `after_commit` listeners
        self.is_over = False
        self.scope: Any = None  # the `Scope` that last used it
        self.task: Any = None  # the asyncio task that last used it, if any
        # For a session: the ids of its uncommitted connections, each with whether it has written.
        self.connections: dict[int, bool] = {}
        self.joined: list[Transaction] = []  # the transactions of connections that it is bound to
        self._stake = Stake.NONE
        self._savepoints: list[tuple[int, int]] = []  # `len(held)` and `writes` at each
        self._finalizer: Any = None

    def note(self, effect: Effect, connection: Connection) -> None:
        """Record a statement that has done more than read."""
        if effect is Effect.WRITES:
            self.writes += 1
            self.connections[id(connection)] = True
        else:
            stake = Stake.CERTAIN if effect is Effect.LOCKS else Stake.POSSIBLE
            self._stake = max(self._stake, stake)

    def stake(self) -> Stake:
        if self.has_committed:
            return Stake.NONE
        if self.explicit or self._savepoints or self.has_changes():
            return Stake.CERTAIN
        return self._stake

    def has_changes(self) -> bool:
        """Return whether it has written, or its session has changes to flush."""
        if self.writes or not isinstance(session := self.owner(), Session):
            return self.writes > 0
        return bool(session.new or session.deleted) or any(map(session.is_modified, session.dirty))

    def hold(self, held: Held) -> None:
        if self.joined:  # the session's commit isn't the one that counts
            return self.joined[0].hold(held)
        if self.has_committed:
            return
        if not self.writes and self.has_changes():
            self.writes = 1  # `close()` forgets unflushed changes before any listener sees them
        held.waits_for.add(self)
        self.held.append(held)
        if not self._finalizer:
            self._finalizer = weakref.finalize(self.owner(), self._abandon, os.getpid())

    def join(self, outer: "Transaction") -> None:
        """Record that the session is using a connection whose transaction was open already."""
        if outer not in self.joined:
            self.joined.append(outer)
        waiting, self.held = self.held, []
        for held in waiting:
            held.waits_for.discard(self)
            outer.hold(held)

    # Savepoints

    def begin_savepoint(self) -> None:
        self._savepoints.append((len(self.held), self.writes))

    def end_savepoint(self, how: End) -> None:
        """Drop the savepoint's jobs if it was rolled back, or was closed after it had written."""
        if not self._savepoints:  # it began before the listeners were registered
            return
        first, writes = self._savepoints.pop()
        if how is End.ROLLED_BACK or (how is End.CLOSED and self.writes > writes):
            drop(self.held[first:], CLOSED_WITH_WRITES if how is End.CLOSED else "")
            self.writes = writes

    # The end

    def is_last_to_commit(self, connection: Connection) -> bool:
        """Record that a connection is committing. Return whether the outbox rows belong there.

        A session with several binds commits them one by one. The rows go in the last that has
        written, so that no job is stored before all of its data.
        """
        has_written = self.connections.pop(id(connection), False)
        return not any(self.connections.values()) if has_written else not self.connections

    def write_outbox(self, connection: Connection) -> list[Callable[[], None]]:
        """Write the jobs that wait only for this commit. Return the calls that forward them."""
        ready = [h for h in dict.fromkeys(self.held) if h.jobs and h.waits_for == {self}]
        forwards = []
        for sender, group in groupby((h for h in ready if not h.is_over), lambda h: h.sender):
            if forward := sender.write(connection, sends := list(group), self.writes > 0):
                forwards.append(forward)
                for held in sends:
                    held.is_over = True
        return forwards

    def end(self, how: End, has_failed: bool = False) -> None:
        """Release or drop what has waited. `has_failed` says that the request has raised."""
        self.is_over = True
        if self._finalizer:
            self._finalizer.detach()
        waiting, self.held = self.held, []
        if how is End.ROLLED_BACK:
            drop([held for held in waiting if held.follows_several], _ONE_OF_SEVERAL)
            drop(waiting)
        elif how is End.COMMITTED:
            release(self._stop_waiting(waiting))
        elif self.writes or self.has_added:
            drop(waiting, CLOSED_WITH_WRITES)
        else:
            self.let_go(waiting, has_failed)

    def let_go(self, waiting: list[Held], has_failed: bool) -> None:
        """Stop holding these, because there will be no commit and there is nothing to commit."""
        drop([held for held in waiting if has_failed or held.meets_error()], AFTER_AN_ERROR)
        release_or_log(self._stop_waiting(waiting))

    def _stop_waiting(self, waiting: Iterable[Held]) -> list[Held]:
        """Return those that wait for no other transaction."""
        for held in waiting:
            held.waits_for.discard(self)
        return [held for held in waiting if not held.waits_for]

    def _abandon(self, pid: int) -> None:
        """End a transaction that is still open as its owner is collected or the process exits."""
        if pid == os.getpid():
            self.end(End.CLOSED)
