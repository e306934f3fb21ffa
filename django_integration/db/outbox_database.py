"""Reaches the outbox table through Django's connections."""

import os
from asyncio import _get_running_loop
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import copy_context
from functools import cache, partial
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, Error, connections, router, transaction

from django_integration.db import tenants
from django_integration.db.connections import Database, borrowed
from redis_tasks.outbox.table import OutboxTable
from redis_tasks.protocol.outbox import TABLE, Row, SqlConnection
from redis_tasks.utils.threads import in_new_thread

T = TypeVar("T")


class DjangoConnection:
    """The `SqlConnection` for one of Django's connections."""

    def __init__(self, database: Database) -> None:
        self._database, self.vendor, self.table = database, database.vendor, TABLE
        if tenants.has_tenants(database):  # a tenant may have a table of its own, with no relay
            self.table = f"{database.ops.quote_name(tenants.public_schema())}.{TABLE}"

    @property
    def autocommit(self) -> bool:
        return self._database.autocommit

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._database.cursor() as cursor:
            cursor.execute(statement, values or None)
            return list(cursor.fetchall()) if statement.startswith("SELECT") else []

    def limit(self, count: int) -> str:
        return self._database.ops.limit_offset_sql(0, count)


class DjangoDatabase:
    """The `OutboxDatabase` for one alias."""

    errors: tuple[type[Exception], ...] = (Error,)

    def __init__(self, alias: str) -> None:
        self.name = alias
        self._has_table = False

    def visit(self, action: Callable[[SqlConnection], T]) -> T | None:
        if _get_running_loop():
            return in_new_thread(partial(self.visit, action))
        had_table, self._has_table = self._has_table, False  # after an error, it looks again
        with self._new_connection() as database:
            if _is_missing_file(database) or not (
                had_table or TABLE in database.introspection.table_names()
            ):
                return None
            result = action(DjangoConnection(database))
        self._has_table = True
        return result

    def store(self, rows: Sequence[Row]) -> bool:
        """Commit the rows by themselves. Return False if no worker could open this database."""
        database = connections[self.name]
        if _is_missing_file(database):
            return False
        if _get_running_loop():
            return in_new_thread(partial(self._store_on_new_connection, rows))
        is_new = database.connection is None and database.settings_dict["AUTOCOMMIT"]
        if is_new or (database.connection is not None and database.autocommit):
            try:
                return _commit(database, rows)
            except Error:
                if is_new:  # a connection that was open may merely have been idle for too long
                    raise
        return self._store_on_new_connection(rows)

    def _store_on_new_connection(self, rows: Sequence[Row]) -> bool:
        with self._new_connection() as database:
            return _commit(database, rows)

    @contextmanager
    def _new_connection(self) -> Iterator[Database]:
        """Use a connection outside any pool, which would keep it open between a relay's ticks."""
        shared = connections[self.name]
        settings: dict[str, Any] = shared.settings_dict | {"AUTOCOMMIT": True}
        settings["OPTIONS"] = {k: v for k, v in settings["OPTIONS"].items() if k != "pool"}
        with closing(type(shared)(settings, self.name)) as own, borrowed([own]):
            yield own


def outbox_databases(first: str | None = None) -> list[DjangoDatabase]:
    """Return the databases that may have the table, beginning with `first` and the default one."""
    engines = {alias: each["ENGINE"] for alias, each in connections.settings.items()}
    aliases = dict.fromkeys((first or DEFAULT_DB_ALIAS, DEFAULT_DB_ALIAS, *engines))
    real = (alias for alias in aliases if engines[alias] != "django.db.backends.dummy")
    return [DjangoDatabase(alias) for alias in real if is_allowed_on(alias)]


def is_allowed_on(alias: str) -> bool:
    """Return whether the project's routers let `migrate` create the table on this database."""
    if not (router.routers and apps.is_installed("django_integration")):
        return True
    if tenants.are_in_use():
        return copy_context().run(_is_allowed_in_public_schema, alias)
    return _ask_routers(alias)


def _ask_routers(alias: str) -> bool:
    return router.allow_migrate_model(alias, apps.get_model("django_integration", "OutboxJob"))


@cache
def _is_allowed_in_public_schema(alias: str) -> bool:
    with tenants.in_public_schema():  # django-tenants' router answers for the active schema
        return _ask_routers(alias)


def _commit(database: Database, rows: Sequence[Row]) -> bool:
    with transaction.atomic(database.alias):
        OutboxTable(DjangoConnection(database)).insert(rows)
    return True


def _is_missing_file(database: Database) -> bool:
    """Return whether this is an SQLite database in memory, or one that connecting would create."""
    name = str(database.settings_dict["NAME"])
    path = unquote(urlsplit(name).path) if name.startswith("file:") else name
    return database.vendor == "sqlite" and not os.path.exists(path)
