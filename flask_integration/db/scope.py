"""The transactions that one app context has open, and the choice of which a job follows."""

import asyncio
from contextvars import ContextVar
from functools import cache
from typing import Any
from weakref import WeakSet

from flask import appcontext_tearing_down, got_request_exception, has_app_context
from flask.globals import app_ctx

from flask_integration.db.held import Held, drop, release_or_log
from flask_integration.db.transaction import (
    AFTER_AN_ERROR,
    CLOSED_WITH_WRITES,
    End,
    Stake,
    Transaction,
)

_ATTRIBUTE = "_redis_tasks_scope"

# Coroutines and threads can share an app context. This has the transactions that the calling one
# has used, or has inherited from the code that started it.
_used: ContextVar[tuple[Transaction, ...]] = ContextVar("redis_tasks.transactions", default=())
_outside_app_context: ContextVar["Scope | None"] = ContextVar("redis_tasks.scope", default=None)


class Scope:
    def __init__(self) -> None:
        self.open: WeakSet[Transaction] = WeakSet()
        self.is_in_context = False  # it belongs to an app context that hasn't ended
        self.has_failed = False  # the request has raised an exception that no handler took
        # These were sent with `on_commit=True` before any transaction had a stake. They wait for
        # `_awaited`, or if that is None for the next transaction that commits or rolls back.
        self.early: list[Held] = []
        self._awaited: Transaction | None = None
        self._has_lost_writes = False

    def followed(self, preferred: Transaction | None = None) -> list[Transaction]:
        """Return the transactions that a job which is sent now must wait for."""
        if not self.open:
            return []
        if preferred and preferred.stake() and preferred.has_changes():
            return [preferred]
        stakes = {each: stake for each in list(self.open) if (stake := each.stake())}
        candidates = [each for each in _used.get() if each in stakes]
        # A coroutine that is still running has a transaction of its own, unrelated to the caller.
        candidates = candidates or [each for each in stakes if not each.task or each.task.done()]
        highest = max(map(stakes.__getitem__, candidates), default=Stake.NONE)
        return [each for each in candidates if stakes[each] == highest]

    def hold_for_next_commit(self, held: Held, awaited: Transaction | None) -> None:
        if not self.early:
            self._has_lost_writes = False
        self.early.append(held)
        self._awaited = awaited

    def hand_over(self, transaction: Transaction, how: End) -> None:
        """Give the early jobs to a transaction that is ending, if its end decides their fate."""
        has_written = bool(transaction.writes or transaction.has_added)
        if not self.early or (how is End.CLOSED and not has_written):
            return
        awaited = self._awaited
        if awaited and not awaited.is_over and transaction not in (awaited, *awaited.joined):
            self._has_lost_writes |= has_written and how is not End.COMMITTED
            return
        early, self.early = self.early, []
        for held in early:
            held.waits_for.add(transaction)
        transaction.held[:0] = early
        if transaction.joined and how is End.COMMITTED:
            transaction.join(transaction.joined[0])

    def close(self) -> None:
        """Send the jobs that still wait, unless their transaction may yet commit something."""
        early, self.early, self.is_in_context = self.early, [], False
        if self._has_lost_writes:
            drop(early, CLOSED_WITH_WRITES)
        drop([held for held in early if self.has_failed or held.meets_error()], AFTER_AN_ERROR)
        release_or_log(early)
        for each in list(self.open):
            if each.held and not (each.explicit or each.has_changes()):
                each.let_go(each.held, self.has_failed)


def of_outer_contexts() -> list[Transaction]:
    """Return the transactions with changes that the caller has left open in other app contexts."""
    inner = find_scope()
    others = (each for each in _used.get() if each.scope is not inner and each.scope.is_in_context)
    return [
        each
        for each in others
        if not each.is_over and each.stake() and each.has_changes() and each.owner()
    ]


def find_scope() -> Scope | None:
    """Return the caller's scope, if any transaction or job has needed one."""
    if not has_app_context():
        return _outside_app_context.get()
    return getattr(app_ctx, _ATTRIBUTE, None)


def current_scope() -> Scope:
    if scope := find_scope():
        return scope
    scope = Scope()
    if has_app_context():
        setattr(app_ctx, _ATTRIBUTE, scope)
        scope.is_in_context = True
        _watch_app_contexts()
    else:
        _outside_app_context.set(scope)
    return scope


def use(transaction: Transaction) -> None:
    """Record that the calling code is using the transaction."""
    if transaction.scope is not (scope := current_scope()):
        if transaction.scope:
            transaction.scope.open.discard(transaction)
        transaction.scope = scope
        scope.open.add(transaction)
    if transaction not in (used := _used.get()):
        _used.set((*[each for each in used if not each.is_over and each.owner()], transaction))
        transaction.task = asyncio.current_task() if asyncio._get_running_loop() else None


def end(transaction: Transaction, how: End) -> None:
    if scope := transaction.scope:
        scope.open.discard(transaction)
        scope.hand_over(transaction, how)
    transaction.end(how, has_failed=bool(scope and scope.has_failed))


@cache
def _watch_app_contexts() -> None:
    """Close each scope with its app context. An app with no transactions never pays for this."""
    appcontext_tearing_down.connect(_on_teardown)
    got_request_exception.connect(_on_exception)


def _on_teardown(app: Any, exc: BaseException | None = None) -> None:
    if scope := find_scope():
        scope.close()


def _on_exception(app: Any, exception: BaseException) -> None:
    if scope := find_scope():
        scope.has_failed = True
