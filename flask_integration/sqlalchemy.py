"""Holds jobs until Flask-SQLAlchemy's session commits. Imported only if the app uses that."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, SessionTransaction, scoped_session

from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.message import decode
from redis_tasks.utils.log import log

_KEY = "redis_tasks"
_FIRST_WORD = re.compile(r"(?:[\s(]|--[^\n]*|/\*.*?\*/)*+(\w*)", re.DOTALL)
_WRITES = re.compile(r"\b(insert\s+into|update\s+\S+.*?\sset|delete\s+from|merge\s+into)\b", re.S)


@dataclass
class _Held:
    """An action and its jobs, which wait for the commit. Rolling back `savepoint` drops them."""

    savepoint: SessionTransaction | None
    action: Callable[[Any], None]
    jobs: list[OutgoingJob]


@dataclass
class _TransactionState:
    """What one outermost transaction has done, and what waits for it."""

    wrote: bool = False
    held: list[_Held] = field(default_factory=list)
    committed: SessionTransaction | None = None  # the transaction or savepoint that last committed
    rolled_back: bool = False


_state_by_connection: WeakKeyDictionary[Connection, _TransactionState] = WeakKeyDictionary()


@cache
def watch() -> None:
    """Register the SQLAlchemy listeners, once.

    Call this before a session's first statement, or that transaction counts as having written.
    """
    event.listen(Engine, "before_cursor_execute", _on_statement)
    event.listen(Session, "after_transaction_create", _on_create)
    event.listen(Session, "after_begin", _on_connection)
    event.listen(Session, "after_commit", _on_commit)
    event.listen(Session, "after_rollback", _on_rollback)
    event.listen(Session, "after_transaction_end", _on_end)


def hold(
    scoped: scoped_session[Session],
    action: Callable[[Any], None],
    jobs: Sequence[OutgoingJob] = (),
    *,
    always: bool = False,
) -> bool:
    """Call `action(jobs)` after the commit, and return True.

    If the session has nothing to commit and `always` is false, do nothing and return False.
    """
    if not (always or scoped.registry.has()):
        return False
    watch()
    session = scoped()
    if not (always or _has_writes(session)):
        return False
    if not session.in_transaction():
        session.begin()  # without a transaction, a rollback would fire no event
    held, savepoint = _state_of(session).held, session.get_nested_transaction()
    if held and held[-1].savepoint is savepoint and held[-1].action == action:
        held[-1].jobs += jobs  # merge the sends, so that they take one round trip
    else:
        held.append(_Held(savepoint, action, list(jobs)))
    return True


def find_held(scoped: scoped_session[Session], job_id: str) -> OutgoingJob | None:
    """Return the job if it waits for the session's commit."""
    state: _TransactionState | None = scoped.info.get(_KEY) if scoped.registry.has() else None
    jobs = (job for held in (state.held if state else ()) for job in held.jobs)
    return next((job for job in jobs if job.id == job_id), None)


def _has_writes(session: Session) -> bool:
    if session.in_transaction():
        if _state_of(session).rolled_back:  # a flush has failed, so no commit can follow
            return False
        if _state_of(session).wrote or session.in_nested_transaction():
            return True
    return bool(session.new or session.deleted) or any(map(session.is_modified, session.dirty))


def _state_of(session: Session) -> _TransactionState:
    """Return the state of the session's transaction. An unobserved one counts as having written."""
    state: _TransactionState = session.info.get(_KEY) or session.info.setdefault(
        _KEY, _TransactionState(wrote=True)
    )
    return state


def _is_select(statement: str) -> bool:
    match = _FIRST_WORD.match(statement)
    word = match[1].lower() if match else ""
    return word == "select" or (word == "with" and not _WRITES.search(statement.lower()))


def _on_statement(connection: Connection, cursor: object, statement: str, *_: object) -> None:
    state = _state_by_connection.get(connection)
    if state and not state.wrote:
        state.wrote = not _is_select(statement)


def _on_create(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is None:
        session.info[_KEY] = _TransactionState()


def _on_connection(session: Session, _: SessionTransaction, connection: Connection) -> None:
    _state_by_connection[connection] = _state_of(session)


def _on_commit(session: Session) -> None:
    _state_of(session).committed = session.get_nested_transaction() or session.get_transaction()


def _on_rollback(session: Session) -> None:
    _state_of(session).rolled_back = not session.in_nested_transaction()


def _on_end(session: Session, transaction: SessionTransaction) -> None:
    """Run or drop the held actions. A released savepoint passes its actions to its parent."""
    state = _state_of(session)
    committed = state.committed is transaction
    if transaction.nested:
        state.held = [held for held in state.held if committed or held.savepoint is not transaction]
        for held in state.held:
            if held.savepoint is transaction:
                held.savepoint = session.get_nested_transaction()
    elif transaction.parent is None:
        del session.info[_KEY]
        if committed:
            _run_held(state.held)
        elif not state.rolled_back:
            _warn_of_drop([job for held in state.held for job in held.jobs])


def _run_held(waiting: list[_Held]) -> None:
    for position, held in enumerate(waiting):
        try:
            held.action(held.jobs)
        except BrokerUnavailable as error:
            unsent = _describe([job for rest in waiting[position:] for job in rest.jobs])
            raise BrokerUnavailable(
                f"the session has committed, but sending its {unsent} failed. {error}"
            ) from error


def _describe(jobs: list[OutgoingJob]) -> str:
    tasks = sorted({decode(job.body).task for job in jobs})
    return f"{len(jobs)} job(s) of {', '.join(tasks)}"


def _warn_of_drop(jobs: list[OutgoingJob]) -> None:
    if jobs:
        log.warning(
            "%s were not sent: they waited for a commit, and the session was closed "
            "without one. Commit it, or send using(on_commit=False).",
            _describe(jobs),
        )
