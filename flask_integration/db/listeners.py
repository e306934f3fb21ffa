"""Keeps a `Transaction` for every session and connection that has one open."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from flask_integration.db import callers, scope
from flask_integration.db.callers import Beginner
from flask_integration.db.statements import Effect, effect_of
from flask_integration.db.transaction import End, Transaction

INTERNAL = "redis_tasks_internal"  # this execution option marks the library's own connections

_AFTER_COMMIT = "redis_tasks.after_commit"
_NOT_THE_APP = ("sqlalchemy.", "flask_integration.")
_ENDING_METHODS = ("commit", "rollback", "close")

# A connection that a session has begun maps to the session's transaction.
_transactions: WeakKeyDictionary[Session | Connection, Transaction] = WeakKeyDictionary()


@cache
def watch() -> None:
    """Register the listeners, once. A transaction that is open already counts as having written."""
    for name, listener in _SESSION_EVENTS.items():
        event.listen(Session, name, listener)
    for name, listener in _CONNECTION_EVENTS.items():
        event.listen(Engine, name, listener)
    _watch_driver_connections()


def _watch_driver_connections() -> None:
    """Notice when the app takes the driver's connection, as for COPY. No event sees that."""
    original = vars(Connection)["connection"].fget

    def get_connection(connection: Connection) -> Any:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith(_NOT_THE_APP):
            transaction = _transactions.get(connection)
            if transaction and not transaction.is_over and connection.in_transaction():
                scope.use(transaction)
                transaction.note(Effect.UNKNOWN, connection)
        return original(connection)

    Connection.connection = property(get_connection, doc=original.__doc__)  # type: ignore[assignment, method-assign]


def find(owner: Session | Connection) -> Transaction | None:
    """Return the open transaction. A failed flush ends one, since no commit can follow."""
    transaction = _transactions.get(owner)
    if transaction and not transaction.is_over:
        return transaction
    if transaction or not owner.in_transaction():
        return None
    transaction = _transactions[owner] = Transaction(owner)
    transaction.writes = 1
    return transaction


def find_or_expect(owner: Session | Connection) -> Transaction:
    """Return the open transaction, or else the one that the owner will begin next."""
    if transaction := find(owner):
        return transaction
    transaction = _transactions[owner] = Transaction(owner)
    if not owner.in_transaction():
        # Without a transaction, these methods would fire no event. Beginning one now would make
        # the app's own `begin()` fail.
        vars(owner).update({name: partial(_begin_and, owner, name) for name in _ENDING_METHODS})
    return transaction


def _begin_and(owner: Session | Connection, method: str) -> None:
    owner.begin()
    getattr(owner, method)()


def _on_start(owner: Session | Connection, explicit: bool) -> None:
    expected = vars(owner).get("rollback")
    if isinstance(expected, partial) and expected.func is _begin_and:
        for name in _ENDING_METHODS:
            delattr(owner, name)
    else:
        _transactions[owner] = Transaction(owner)
    _transactions[owner].explicit = explicit
    scope.use(_transactions[owner])


def _own(owner: Session | Connection) -> Transaction | None:
    """Return the open transaction if it is the owner's own, and not that of its session."""
    transaction = _transactions.get(owner)
    is_own = transaction and not transaction.is_over and transaction.owner() is owner
    return transaction if is_own else None


# Sessions


def _on_session_transaction(session: Session, created: SessionTransaction) -> None:
    if created.parent is None:
        is_explicit = created.origin is SessionTransactionOrigin.BEGIN
        _on_start(session, is_explicit and not callers.is_test_set_up())
    elif created.nested and (transaction := _own(session)):
        transaction.begin_savepoint()


def _on_session_connection(session: Session, _: SessionTransaction, connection: Connection) -> None:
    if not (transaction := _own(session)) or _autocommits(connection):
        return
    if outer := _own(connection):
        transaction.join(outer)
    else:
        _transactions[connection] = transaction
        transaction.connections.setdefault(id(connection), False)


def _on_added(session: Session, instance: object) -> None:
    if transaction := _own(session):
        transaction.has_added |= bool(transaction.held or transaction.scope.early)
        scope.use(transaction)


def _on_session_commit(session: Session) -> None:
    if transaction := _own(session):
        transaction.ending = End.COMMITTED
        transaction.has_committed |= not session.in_nested_transaction()


def _on_session_rollback(session: Session) -> None:
    if transaction := _own(session):
        transaction.ending = End.ROLLED_BACK
        if not session.in_nested_transaction():
            scope.end(transaction, End.ROLLED_BACK)


def _on_session_transaction_end(session: Session, ended: SessionTransaction) -> None:
    transaction = _own(session)
    if ended.parent is None:
        _transactions.pop(session, None)
        if transaction:
            scope.end(transaction, transaction.ending)
    elif ended.nested and transaction:
        transaction.end_savepoint(transaction.ending)
        transaction.ending = End.CLOSED


# Connections


def _on_begin(connection: Connection) -> None:
    connection.info.pop(_AFTER_COMMIT, None)  # another listener may have stopped the last commit
    beginner = callers.beginner()
    if (
        beginner is Beginner.SESSION
        or INTERNAL in connection.get_execution_options()
        or _autocommits(connection)
        or (beginner is Beginner.APP and callers.is_test_set_up())
    ) and "rollback" not in vars(connection):
        _transactions.pop(connection, None)
    else:
        _on_start(connection, beginner is Beginner.APP)


def _on_statement(
    connection: Connection, cursor: object, statement: str, values: object, context: Any, *_: object
) -> None:
    transaction = _transactions.get(connection)
    if transaction and not transaction.is_over:
        scope.use(transaction)
        if (effect := effect_of(statement)) is not Effect.READS:
            transaction.note(effect, connection)
        elif connection.dialect.name == "sqlite" and _asks_for_locks(context):
            transaction.note(Effect.LOCKS, connection)


def _asks_for_locks(context: Any) -> bool:
    """Return whether the query has `with_for_update()`, which is left out of SQLite's SQL."""
    query = getattr(getattr(context, "compiled", None), "statement", None)
    return getattr(query, "_for_update_arg", None) is not None


def _on_savepoint(connection: Connection, *_: object) -> None:
    if transaction := _own(connection):
        transaction.begin_savepoint()


def _on_savepoint_release(connection: Connection, *_: object) -> None:
    if transaction := _own(connection):
        transaction.end_savepoint(End.COMMITTED)


def _on_savepoint_rollback(connection: Connection, *_: object) -> None:
    if transaction := _own(connection):
        transaction.end_savepoint(End.CLOSED if callers.is_closing() else End.ROLLED_BACK)


def _on_rollback(connection: Connection) -> None:
    if transaction := _own(connection):
        scope.end(transaction, End.CLOSED if callers.is_closing() else End.ROLLED_BACK)


def _on_commit(connection: Connection) -> None:
    """Write the outbox rows. This comes after a session's last flush, whose hooks may send too."""
    transaction = _transactions.get(connection)
    if not transaction or transaction.is_over or not transaction.is_last_to_commit(connection):
        return
    if transaction.scope:
        transaction.scope.hand_over(transaction, End.COMMITTED)
    is_own, transaction.has_committed = transaction.owner() is connection, True
    if not transaction.held:
        return scope.end(transaction, End.COMMITTED) if is_own else None
    del _transactions[connection]  # the outbox's statements aren't the app's

    def finish(has_committed: bool) -> None:
        for forward in forwards if has_committed else ():
            forward()
        if is_own:
            scope.end(transaction, End.COMMITTED if has_committed else End.ROLLED_BACK)

    try:
        forwards = transaction.write_outbox(connection)
    except BaseException:
        finish(has_committed=False)
        if not connection.invalidated:  # SQLAlchemy takes a failed commit to have rolled back
            connection.dialect.do_rollback(connection.connection)
        raise
    _report_commits(connection.dialect)
    connection.info[_AFTER_COMMIT] = finish


def _report_commits(dialect: Any) -> None:
    """Wrap one engine's call to its driver, because a connection has no event after a commit."""
    if getattr(dialect.do_commit, "func", None) is not _commit_and_report:
        dialect.do_commit = partial(_commit_and_report, dialect.do_commit)


def _commit_and_report(commit: Callable[[Any], None], pooled: Any) -> None:
    finish = getattr(pooled, "info", {}).pop(_AFTER_COMMIT, None)
    if not finish:
        return commit(pooled)
    try:
        commit(pooled)
    except BaseException:
        finish(False)
        raise
    finish(True)


def _autocommits(connection: Connection) -> bool:
    return connection._is_autocommit_isolation()


_SESSION_EVENTS: dict[str, Callable[..., None]] = {
    "after_transaction_create": _on_session_transaction,
    "after_begin": _on_session_connection,
    "transient_to_pending": _on_added,
    "after_commit": _on_session_commit,
    "after_rollback": _on_session_rollback,
    "after_transaction_end": _on_session_transaction_end,
}
_CONNECTION_EVENTS: dict[str, Callable[..., None]] = {
    "begin": _on_begin,
    "before_cursor_execute": _on_statement,
    "savepoint": _on_savepoint,
    "release_savepoint": _on_savepoint_release,
    "rollback_savepoint": _on_savepoint_rollback,
    "rollback": _on_rollback,
    "commit": _on_commit,
}
