"""The outbox: a job sent inside a transaction is a row in it, until Redis has the job.

The SQL is written out because the ORM takes longer to build these statements than the database
takes to run them.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import msgspec
from django.apps import apps
from django.db import DatabaseError, router, transaction

from django_integration import transactions
from django_integration.databases import Database
from redis_tasks.broker.messages import MOST_BYTES, MOST_JOBS, Parcel, Route
from redis_tasks.broker.producer import batches
from redis_tasks.errors import ConfigurationError
from redis_tasks.integration import Integration

T = TypeVar("T")

TABLE = "redis_tasks_outbox"

# The sender needn't wait for the disk twice: if a crash brings a row back, Redis knows its job.
_NO_FLUSH = " AND set_config('synchronous_commit', 'off', true) = 'off'"

log = logging.getLogger("redis_tasks")
_decode_route = msgspec.json.Decoder(Route).decode


def now() -> int:
    return time.time_ns() // 1000


def is_allowed_on(alias: str) -> bool:
    """Whether the project's routers let `migrate` create the table there."""
    if not (router.routers and apps.is_installed("django_integration")):
        return True
    return router.allow_migrate_model(alias, apps.get_model("django_integration", "OutboxJob"))


@cache
def warn_of_router(alias: str) -> None:
    log.warning(
        "a router keeps the outbox off database %r, so a job sent in a transaction there is lost "
        "if its send fails after the commit. Let django_integration migrate on it.",
        alias,
    )


def store(integration: Integration, database: Database, parcels: Sequence[Parcel]) -> None:
    """Write the jobs in the open transaction, and forward them once it has committed."""
    sent_at, rows, sizes = now(), [], []
    for parcel in chain.from_iterable(batches(parcels)):  # in the order that Redis must get them
        route = msgspec.structs.replace(parcel.route or Route(parcel.id), once=True)
        row = (route.id, parcel.queue, parcel.body, msgspec.json.encode(route), sent_at)
        rows.append((row, len(parcel.body)))
        sizes.append((route.id, len(parcel.body)))
    for portion in portions(rows):
        _insert(database, portion)
    earlier = (send.action for send in transactions.sends(database))
    commit = next((action for action in earlier if isinstance(action, _Commit)), None)
    commit = commit or _Commit(integration, database)
    commit.sizes += sizes
    send = transactions.Send.of(parcels, commit)
    transactions.on_commit(database, send, under_test=False)


class _Commit:
    """One transaction's jobs. The hook of each send calls it, and the first forwards them all."""

    def __init__(self, integration: Integration, database: Database) -> None:
        self._integration, self._database = integration, database
        self.sizes: list[tuple[str, int]] = []

    def __call__(self) -> None:
        sizes, self.sizes = self.sizes, []
        try:
            for job_ids in portions(sizes):
                forward(self._integration, self._database, job_ids)
        except Exception as error:  # the commit stands, so its caller must not fail
            log.warning("committed jobs stay in the outbox for a worker to relay: %s", error)


def forward(integration: Integration, database: Database, job_ids: Sequence[str]) -> None:
    """Move those of the jobs that are in the table to Redis. Safe to repeat, and to race.

    Only the table knows what was committed: Django runs its hooks also after a rollback to a
    manual savepoint, and after PostgreSQL has answered COMMIT by rolling back.
    """
    columns = "id, job_id, queue, body, route, sent_at"
    with database.cursor() as cursor:
        cursor.execute(f"SELECT {columns} FROM {TABLE} WHERE job_id IN {_list(job_ids)}", job_ids)
        if not (rows := sorted(cursor.fetchall())):
            return
        integration.deliver(parcels := [_parcel(*row) for row in rows])
        numbers = ", ".join([f"{row[0]:d}" for row in rows])
        alone = database.vendor == "postgresql" and database.autocommit
        cursor.execute(f"DELETE FROM {TABLE} WHERE id IN ({numbers}){_NO_FLUSH if alone else ''}")
    integration.broker.producer.release(parcels)


def portions(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Split (item, bytes) pairs, in order, into lists of items that suit one statement."""
    portion: list[T] = []
    total = 0
    for item, size in sized:
        if portion and (len(portion) == MOST_JOBS or total + size > MOST_BYTES):
            yield portion
            portion, total = [], 0
        portion.append(item)
        total += size
    if portion:
        yield portion


def _insert(database: Database, rows: Sequence[Sequence[Any]]) -> None:
    columns, places = "job_id, queue, body, route, sent_at", [_list(rows[0])] * len(rows)
    values = [value for row in rows for value in row]
    try:
        with database.cursor() as cursor:
            cursor.execute(f"INSERT INTO {TABLE} ({columns}) VALUES {', '.join(places)}", values)
    except DatabaseError as error:
        if database.in_atomic_block:
            transaction.set_rollback(True, database.alias)  # as after any failed write of the ORM
        if not _is_missing_table(error):
            raise
        raise ConfigurationError(
            f"a job can't be sent in a transaction on database {database.alias!r}, which has no "
            f'table {TABLE}. With "django_integration" in INSTALLED_APPS, run `manage.py migrate '
            f'--database {database.alias}`, or set REDIS_TASKS["OUTBOX"] to False.'
        ) from error


def _is_missing_table(error: DatabaseError) -> bool:
    state = getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None)
    return state == "42P01" or error.args[:1] == (1146,) or "no such table" in str(error)


def _parcel(_: int, job_id: str, queue: str, body: bytes, stored: bytes, sent_at: int) -> Parcel:
    route, waited = _decode_route(stored), max(now() - sent_at, 0)
    if route.delay is not None:
        route.delay = max(route.delay - waited, 0)
    if route.expires is not None:
        route.expires -= waited
    return Parcel(queue, job_id, bytes(body), route)


def _list(values: Sequence[object]) -> str:
    return f"({', '.join(['%s'] * len(values))})"
