"""Makes a Flask app's sends follow SQLAlchemy's transactions, through the outbox."""

import asyncio
import operator
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

from flask import Flask, has_app_context
from msgspec.structs import replace
from sqlalchemy import Connection, Dialect, Engine
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.util import await_only

from flask_integration.db import extensions, listeners, scope
from flask_integration.db.held import Held
from flask_integration.db.outbox_database import (
    SqlAlchemyConnection,
    SqlAlchemyDatabase,
    binds,
    can_have_outbox,
    is_default,
    is_supported,
)
from flask_integration.db.transaction import Transaction
from redis_tasks.app.transactions import Transactions
from redis_tasks.broker import RedisBroker
from redis_tasks.config.options import Options
from redis_tasks.errors import ConfigurationError
from redis_tasks.outbox.relay import relay_service
from redis_tasks.outbox.sender import Outbox
from redis_tasks.outbox.table import OutboxTable, Unwritable
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.outbox import Row
from redis_tasks.protocol.transport import MergedIds, Transport
from redis_tasks.utils.clock import NEVER
from redis_tasks.utils.log import log
from redis_tasks.utils.service import Service

_DEFAULT_OPTIONS = Options()


class SqlAlchemyTransactions(Transactions):
    """Keeps jobs in memory until the commit. `OUTBOX = False`, EAGER and `capture()` use this."""

    def __init__(self, app: Flask, transport: Transport) -> None:
        super().__init__(transport)
        self._app = app

    def defer(self, jobs: Sequence[OutgoingJob], options: Options) -> bool:
        if options.on_commit is False:
            return False
        if options.session is not None:
            scope.use(chosen := listeners.find_or_expect(_unwrap(options.session)))
            # The job must not keep its session from being collected.
            return _hold(Held(self, replace(options, session=None), jobs), [chosen])
        if not (options.on_commit or has_app_context()):
            return False
        if followed := self._followed():
            return _hold(Held(self, options, jobs), followed)
        return bool(options.on_commit) and self._hold_for_next_commit(Held(self, options, jobs))

    def after_commit(self, action: Callable[[], None]) -> bool:
        followed = self._followed() if has_app_context() else []
        return _hold(Held(self, _DEFAULT_OPTIONS, action=action), followed)

    def pending(self, job_id: str) -> OutgoingJob | None:
        current = scope.current_scope()
        lists = [
            current.early,
            *(each.held for each in (*current.open, *scope.of_outer_contexts())),
        ]
        waiting = (held for each in lists for held in reversed(each) if not held.is_over)
        jobs = (job for held in waiting for job in held.jobs)
        return next((job for job in jobs if job.id == job_id), None)

    def write(
        self, connection: Connection, sends: Sequence[Held], has_written: bool
    ) -> Callable[[], None] | None:
        return None

    def _followed(self) -> list[Transaction]:
        session = extensions.session_in_use(self._app) if has_app_context() else None
        if preferred := session is not None and listeners.find(session):
            scope.use(preferred)
        current = scope.find_scope()
        return (current and current.followed(preferred or None)) or scope.of_outer_contexts()

    def _hold_for_next_commit(self, held: Held) -> bool:
        current = scope.current_scope()
        if not has_app_context():  # nothing would end the wait for a commit that never comes
            if not current.open:
                _warn_of_nothing_to_follow()
            return _hold(held, list(current.open))
        session = extensions.usual_session(self._app)
        if awaited := session is not None and listeners.find_or_expect(session):
            if awaited.has_committed:
                return False
            scope.use(awaited)
        current.hold_for_next_commit(held, awaited or None)
        return True


class OutboxTransactions(SqlAlchemyTransactions):
    """Writes jobs to the outbox: as their transaction commits, or when Redis is away."""

    def __init__(self, app: Flask, broker: RedisBroker) -> None:
        super().__init__(app, broker)
        self._outbox = Outbox(broker, self._store)
        self._relays: WeakKeyDictionary[Dialect, Service] = WeakKeyDictionary()
        self._last_written: Engine | None = None

    def send_now(self, jobs: Sequence[OutgoingJob], options: Options) -> MergedIds:
        return self._outbox.send(jobs, options)

    def write(
        self, connection: Connection, sends: Sequence[Held], has_written: bool
    ) -> Callable[[], None] | None:
        engine = connection.engine
        if not is_supported(engine):
            _warn_of_database(engine.dialect.name)
        # On SQLite, a transaction that has only read would have to compete for the write lock.
        if not can_have_outbox(engine) or (engine.dialect.name == "sqlite" and not has_written):
            return None
        rows = [row for held in sends for row in self._outbox.rows(held.jobs, held.sent_at)]
        try:
            SqlAlchemyDatabase(engine).insert(connection, rows, may_create=has_written)
        except Unwritable:  # the transaction has no data that a crash could leave without its job
            return None
        self._last_written = engine
        return partial(self._forward, connection, [(row.job_id, len(row.body)) for row in rows])

    def _forward(self, connection: Connection, sizes: list[tuple[str, int]]) -> None:
        table = OutboxTable(SqlAlchemyConnection(connection, autocommit=True))
        offload = _off_the_loop if connection.dialect.is_async else operator.call
        have_gone = self._outbox.forward(table, sizes, offload)
        if not (have_gone and connection.dialect in self._relays):
            self._relay_here_too(connection.engine)

    def _store(self, rows: list[Row], options: Options) -> bool:
        """Commit the rows on the app's main database, or else on one that has the table."""
        databases = self._databases
        if extensions.engines_of(self._app):
            databases = [each for each in databases if each.engine.dialect in binds]
        elif self._last_written:
            databases = [SqlAlchemyDatabase(self._last_written), *databases]
        is_main, failure = len(databases) == 1 and databases[0].engine.dialect not in binds, None
        for database in databases:
            expected: tuple[type[Exception], ...] = *database.errors, Unwritable, ConfigurationError
            try:
                database.store(rows, is_main or is_default(database.engine))
            except expected as error:
                failure = failure or error
            else:
                self._relay_here_too(database.engine)
                return True
        del self._databases  # the app may make an engine later
        if failure:
            raise failure
        return False

    @cached_property
    def _databases(self) -> list[SqlAlchemyDatabase]:
        return extensions.outbox_databases(self._app)

    def _relay_here_too(self, engine: Engine) -> None:
        """Relay from this process until the table is empty, unless the engine is the extension's.

        A worker knows only the engines that exist once the app has loaded.
        """
        if engine.dialect not in binds:
            if engine.dialect not in self._relays:
                service = relay_service(SqlAlchemyDatabase(engine), self._outbox.broker, False)
                self._relays.setdefault(engine.dialect, service)
            if (relay := self._relays[engine.dialect]).due == NEVER:
                relay.wake()


def _hold(held: Held, followed: list[Transaction]) -> bool:
    for transaction in followed:
        transaction.hold(held)
    held.follows_several = len(held.waits_for) > 1
    return bool(held.waits_for)


def _unwrap(given: Any) -> Session | Connection:
    """Return the plain session or connection behind a scoped or async one."""
    if type(given).__name__ == "async_scoped_session" and not asyncio._get_running_loop():
        raise ConfigurationError(
            "using(session=...): an async_scoped_session can't find its session in the thread "
            "that sends. Call it, and pass the session that it returns."
        )
    if isinstance(given, scoped_session) or type(given).__name__ == "async_scoped_session":
        given = given()
    owner = getattr(given, "sync_session", None) or getattr(given, "sync_connection", given)
    if not isinstance(owner, Session | Connection):
        raise ConfigurationError(
            f"using(session=...): expected a session or a connection, got {type(given).__name__}."
        )
    return owner


def _off_the_loop(call: Callable[[], Any]) -> Any:
    return await_only(asyncio.to_thread(call))


@cache
def _warn_of_nothing_to_follow() -> None:
    log.warning(
        "a job with on_commit=True was sent at once, because there is no app context and no open "
        "transaction. To wait for a session's next commit, send using(session=...)."
    )


@cache
def _warn_of_database(dialect: str) -> None:
    log.warning(
        "there is no outbox on %s, so a job sent in a transaction there is lost if its process "
        "dies just after the commit.",
        dialect,
    )
