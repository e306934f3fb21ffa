"""Writes jobs to the outbox: in their transaction, or when Redis is away. This is the default."""

import traceback
from collections.abc import Sequence
from functools import cache

from django.apps import apps
from django.db import DatabaseError, Error, transaction

from django_integration.db.connections import Database
from django_integration.db.outbox_database import DjangoConnection, is_allowed_on, outbox_databases
from django_integration.db.transactions import (
    CommitHook,
    OnCommitTransactions,
    hooks_of,
    is_manual,
)
from redis_tasks.broker import RedisBroker
from redis_tasks.config.options import Options
from redis_tasks.errors import ConfigurationError
from redis_tasks.outbox.sender import Outbox
from redis_tasks.outbox.table import MissingTable, OutboxTable, Unwritable
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.outbox import TABLE, Row
from redis_tasks.protocol.transport import MergedIds
from redis_tasks.utils.log import log


class _Written:
    """The rows that one transaction has written."""

    def __init__(self, outbox: Outbox, database: Database) -> None:
        self._outbox, self._table = outbox, OutboxTable(DjangoConnection(database))
        self._sizes: list[tuple[str, int]] = []

    def add(self, jobs: Sequence[OutgoingJob]) -> None:
        if not self._sizes:
            self._table.check_writable()
        self._table.insert(rows := self._outbox.rows(jobs))
        self._sizes += [(row.job_id, len(row.body)) for row in rows]

    def forward(self) -> None:
        sizes, self._sizes = self._sizes, []
        self._outbox.forward(self._table, sizes)


class _OutboxHook(CommitHook):
    """All of a transaction's hooks share their rows, so the first to run forwards every job."""

    def __init__(self, written: _Written, jobs: Sequence[OutgoingJob]) -> None:
        super().__init__(written.forward, jobs)
        self.written = written


class OutboxTransactions(OnCommitTransactions):
    def __init__(self, broker: RedisBroker) -> None:
        super().__init__(broker)
        self._outbox = Outbox(broker, _store)

    def send_now(self, jobs: Sequence[OutgoingJob], options: Options) -> MergedIds:
        return self._outbox.send(jobs, options)

    def hold(self, database: Database, jobs: Sequence[OutgoingJob], options: Options) -> bool:
        if not is_allowed_on(database.alias):
            _warn_of_router(database.alias)
            return super().hold(database, jobs, options)
        earlier = (hook.written for hook in hooks_of(database) if isinstance(hook, _OutboxHook))
        written = next(earlier, None) or _Written(self._outbox, database)
        try:
            written.add(jobs)
        except Unwritable as error:
            if isinstance(error, MissingTable) and not _is_migrating():
                _mark_for_rollback(database)
                raise _no_table(database.alias) from error
            # A transaction that can't write has no data that a crash could leave without its job.
            return not is_manual(database) and super().hold(database, jobs, options)
        except DatabaseError:
            _mark_for_rollback(database)
            raise
        self.add_hook(database, _OutboxHook(written, jobs))
        return True


def _store(rows: list[Row], options: Options) -> bool:
    """Commit the rows on the first database that takes them."""
    failure = None
    for database in outbox_databases(options.database):
        try:
            if database.store(rows):
                return True
        except (Error, Unwritable) as error:
            failure = failure or error
    if failure:
        raise failure
    return False


def _is_migrating() -> bool:
    """Return whether a migration is running. It may come before the one that creates the table."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return apps.is_installed("django_integration") and "django.db.migrations.migration" in modules


def _mark_for_rollback(database: Database) -> None:
    """Do what the ORM does after a failed write."""
    if database.in_atomic_block:
        transaction.set_rollback(True, database.alias)


def _no_table(alias: str) -> ConfigurationError:
    return ConfigurationError(
        f"a job can't be sent in a transaction on database {alias!r}, which has no table {TABLE}. "
        f'With "django_integration" in INSTALLED_APPS, run `manage.py migrate --database {alias}`, '
        'or set REDIS_TASKS["OUTBOX"] to False.'
    )


@cache
def _warn_of_router(alias: str) -> None:
    log.warning(
        "a router keeps the outbox off database %r, so a job sent in a transaction there is lost "
        "if its process dies just after the commit. Let django_integration migrate on it.",
        alias,
    )
