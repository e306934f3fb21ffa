"""Reaches the outbox table through SQLAlchemy's engines, both plain and async."""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Dialect, Engine, QueuePool, inspect
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.util import greenlet_spawn

from flask_integration.db.listeners import INTERNAL
from flask_integration.db.schema import create_statement
from redis_tasks.errors import ConfigurationError
from redis_tasks.outbox.table import MissingTable, OutboxTable
from redis_tasks.protocol.outbox import TABLE, Row, SqlConnection
from redis_tasks.utils.log import first_line
from redis_tasks.utils.threads import in_new_thread

T = TypeVar("T")

_VENDORS = {"postgresql": "postgresql", "mysql": "mysql", "mariadb": "mysql", "sqlite": "sqlite"}
_PLACEHOLDERS = {"qmark": "?", "numeric": ":{}", "numeric_dollar": "${}"}


class Bind(NamedTuple):
    """What an extension says about one of its engines."""

    schema: str | None
    is_default: bool


# An engine shares its dialect with its copies that have other execution options, and with no other.
binds: WeakKeyDictionary[Dialect, Bind] = WeakKeyDictionary()


def schema_of(engine: Engine) -> str | None:
    return binds[engine.dialect].schema if engine.dialect in binds else None


def is_default(engine: Engine) -> bool:
    return engine.dialect in binds and binds[engine.dialect].is_default


def is_supported(engine: Engine) -> bool:
    return engine.dialect.name in _VENDORS


def can_have_outbox(engine: Engine) -> bool:
    """Return whether a worker could open this database. SQLite's may be in memory."""
    if engine.dialect.name != "sqlite":
        return is_supported(engine)
    path = (engine.url.database or ":memory:").removeprefix("file:")
    return path != ":memory:" and engine.url.query.get("mode") != "memory"


class SqlAlchemyConnection:
    """The `SqlConnection` for one of SQLAlchemy's connections."""

    def __init__(self, connection: Connection, autocommit: bool = False) -> None:
        self._connection, self.autocommit = connection, autocommit
        dialect = connection.dialect
        self.vendor = _VENDORS[dialect.name]
        # The name includes the schema, because an app may change `search_path` for each tenant.
        self.schema = schema_of(connection.engine) or dialect.default_schema_name
        quoted = self.schema and dialect.identifier_preparer.quote_schema(self.schema)
        self.table = f"{quoted}.{TABLE}" if quoted else TABLE

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        connection, numbers = self._connection, count(1)
        if placeholder := _PLACEHOLDERS.get(connection.dialect.paramstyle):
            statement = re.sub("%s", lambda _: placeholder.format(next(numbers)), statement)
        try:
            result = connection.exec_driver_sql(statement, tuple(values))
            rows = list(map(tuple, result)) if result.returns_rows else []
        except DBAPIError as error:
            error.hide_parameters = True  # they are jobs
            if self.autocommit and not connection.invalidated:
                connection.dialect.do_rollback(connection.connection)
            raise
        if self.autocommit:
            # This goes to the driver, because SQLAlchemy may be in the middle of its own commit.
            connection.dialect.do_commit(connection.connection)
        return rows

    def limit(self, count: int) -> str:
        return f"LIMIT {count:d}"


class SqlAlchemyDatabase:
    """The `OutboxDatabase` for one engine."""

    def __init__(self, engine: Engine) -> None:
        self.engine, url = engine, engine.url
        server = f"{url.host}{f':{url.port}' if url.port else ''}/" if url.host else ""
        self.name = f"{server}{url.database or url.get_backend_name()}"
        # An async driver may raise its own errors, or those of a socket.
        driver_error = getattr(engine.dialect.dbapi, "Error", OSError)
        self.errors: tuple[type[Exception], ...] = (SQLAlchemyError, OSError, driver_error)
        self._has_table = False

    def visit(self, action: Callable[[SqlConnection], T]) -> T | None:
        def if_table_exists(connection: Connection) -> T | None:
            sql = SqlAlchemyConnection(connection, autocommit=True)
            exists = had_table or inspect(connection).has_table(TABLE, sql.schema)
            result = action(sql) if exists else None
            self._has_table = exists
            return result

        had_table, self._has_table = self._has_table, False  # after an error, it looks again
        return None if self._is_missing_file() else self._on_new_connection(if_table_exists)

    def store(self, rows: Sequence[Row], may_create: bool) -> None:
        """Commit the rows by themselves."""

        def commit(connection: Connection) -> None:
            with connection.begin():
                self.insert(connection, rows, may_create)

        pool = self.engine.pool
        # Waiting for the app's pool could deadlock, since the caller may hold a connection.
        if isinstance(pool, QueuePool) and not self.engine.dialect.is_async:
            has_room = pool.checkedin() or pool.checkedout() < pool.size()
            try:
                if has_room:
                    with self.engine.connect() as connection:
                        return commit(connection.execution_options(**{INTERNAL: True}))
            except DBAPIError as error:
                if not error.connection_invalidated:  # else it may just have been idle too long
                    raise
        self._on_new_connection(commit)

    def insert(self, connection: Connection, rows: Sequence[Row], may_create: bool) -> None:
        """Add the rows in the connection's transaction, or raise Unwritable."""
        table = OutboxTable(sql := SqlAlchemyConnection(connection))
        try:
            table.check_writable()
            table.insert(rows)
        except MissingTable:
            if not may_create:
                raise
            if sql.vendor == "sqlite":  # the caller holds the only write lock
                self._create_table(connection)
            else:  # MySQL would commit the caller's transaction, and PostgreSQL block others
                self._on_new_connection(partial(self._create_table, is_alone=True))
            table.insert(rows)

    def _create_table(self, connection: Connection, is_alone: bool = False) -> None:
        sql = SqlAlchemyConnection(connection, autocommit=is_alone)
        statement = create_statement(sql.schema, connection.dialect)
        try:
            sql.execute(statement)
        except DBAPIError as error:
            if not inspect(connection).has_table(TABLE, sql.schema):  # else another process won
                raise ConfigurationError(
                    f"database {self.name!r} has no table {TABLE} for jobs, and it can't be "
                    f"created: {first_line(error)}. Migrate, set REDIS_TASKS['OUTBOX'] to False, "
                    f"or run: {statement};"
                ) from error

    def _on_new_connection(self, action: Callable[[Connection], T]) -> T:
        """Use a connection that is set up like the app's, but is outside its pool."""

        def connect_and_act() -> T:
            own = Engine(self.engine.pool.recreate(), self.engine.dialect, self.engine.url)
            try:
                with own.connect() as connection:
                    return action(connection.execution_options(**{INTERNAL: True}))
            finally:
                own.pool.dispose()

        if not self.engine.dialect.is_async:
            return connect_and_act()
        return in_new_thread(lambda: asyncio.run(greenlet_spawn(connect_and_act)))

    def _is_missing_file(self) -> bool:
        """Return whether this is an SQLite database whose file would be created by connecting."""
        path = (self.engine.url.database or "").removeprefix("file:")
        return self.engine.dialect.name == "sqlite" and not os.path.exists(path)
