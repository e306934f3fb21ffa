"""The outbox: a job sent inside a transaction is a row in it, until Redis has the job.

The SQL is written out because the ORM takes longer to build these statements than the database
takes to run them.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import msgspec
from django.apps import apps
from django.db import DatabaseError, router, transaction

from django_integration.db import transactions
from django_integration.db.connections import Database
from redis_tasks.app.application import Integration
from redis_tasks.broker.producer import batches
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.commands import MAX_BATCH_BYTES, MAX_BATCH_JOBS, OutgoingJob, Route
from redis_tasks.protocol.message import decode

T = TypeVar("T")

TABLE = "redis_tasks_outbox"

# The sender needn't wait for the disk twice: if a crash brings a row back, Redis knows its job.
_NO_FLUSH = " AND set_config('synchronous_commit', 'off', true) = 'off'"
_ROW_OVERHEAD = 64  # the time, and the punctuation around the values
_STATEMENT_OVERHEAD = 4096
_SMALLEST_PACKET = 1024 * 1024  # the lowest default that MySQL's max_allowed_packet has had

log = logging.getLogger("redis_tasks")
_decode_route = msgspec.json.Decoder(Route).decode


class _Row(NamedTuple):
    job_id: str
    queue: str
    body: bytes
    route: bytes
    sent_at: int

    @property
    def size(self) -> int:
        return len(self.job_id) + len(self.queue) + len(self.body) + len(self.route) + _ROW_OVERHEAD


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


def store(integration: Integration, database: Database, parcels: Sequence[OutgoingJob]) -> None:
    """Write the jobs in the open transaction, and forward them once it has committed."""
    sent_at, rows, sizes = now(), [], []
    for parcel in chain.from_iterable(batches(parcels)):  # in the order that Redis must get them
        route = msgspec.structs.replace(parcel.route or Route(parcel.id), once=True)
        rows.append(_Row(route.id, parcel.queue, parcel.body, msgspec.json.encode(route), sent_at))
        sizes.append((route.id, len(parcel.body)))
    _write(database, rows)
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
        cursor.execute(_delete(database, [f"{row[0]:d}" for row in rows]))
    integration.broker.producer.release(parcels)


def _delete(database: Database, numbers: Sequence[str]) -> str:
    if database.vendor == "mysql":
        # With IN it would scan a small table, and so wait for the rows of every open transaction.
        sent = " UNION ALL ".join([f"SELECT {number} AS id" for number in numbers])
        table = f"{TABLE} FORCE INDEX (PRIMARY)"
        return f"DELETE {TABLE} FROM ({sent}) AS sent STRAIGHT_JOIN {table} ON {TABLE}.id = sent.id"
    alone = database.vendor == "postgresql" and database.autocommit
    return f"DELETE FROM {TABLE} WHERE id IN ({', '.join(numbers)}){_NO_FLUSH if alone else ''}"


def portions(sized: Iterable[tuple[T, int]], room: int = MAX_BATCH_BYTES) -> Iterator[list[T]]:
    """Split (item, bytes) pairs, in order, into lists of items that suit one statement."""
    portion: list[T] = []
    total = 0
    for item, size in sized:
        if portion and (len(portion) == MAX_BATCH_JOBS or total + size > room):
            yield portion
            portion, total = [], 0
        portion.append(item)
        total += size
    if portion:
        yield portion


def _write(database: Database, rows: Sequence[_Row]) -> None:
    try:
        limited = database.vendor == "mysql"
        room = _room_on_mysql(database, rows) if limited else MAX_BATCH_BYTES
        for portion in portions([(row, row.size) for row in rows], room):
            if limited and portion[0].size > room:  # such a row has a portion to itself
                _insert_in_pieces(database, portion[0], room)
            else:
                _insert(database, portion)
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


def _insert(database: Database, rows: Sequence[_Row]) -> Any:
    """Returns the id of a single row, on MySQL."""
    columns, places = "job_id, queue, body, route, sent_at", [_list(rows[0])] * len(rows)
    values = [value for row in rows for value in row]
    with database.cursor() as cursor:
        cursor.execute(f"INSERT INTO {TABLE} ({columns}) VALUES {', '.join(places)}", values)
        return getattr(cursor, "lastrowid", None)


def _room_on_mysql(database: Database, rows: Sequence[_Row]) -> int:
    """How many bytes one statement can carry. A driver sends them as hex, or may escape each."""
    packet = _SMALLEST_PACKET
    if 2 * sum(row.size for row in rows) > packet - _STATEMENT_OVERHEAD:
        with database.cursor() as cursor:
            cursor.execute("SELECT @@max_allowed_packet")
            (packet,) = cursor.fetchone()
    for row in rows:
        if row.size > packet - _STATEMENT_OVERHEAD:
            raise ConfigurationError(
                f"a job of {decode(row.body).task} can't be sent in a transaction on database "
                f"{database.alias!r}: its {row.size} bytes don't fit the server's "
                f"max_allowed_packet of {packet}. Raise that, or pass a reference to the data."
            )
    return (packet - _STATEMENT_OVERHEAD) // 2


def _insert_in_pieces(database: Database, row: _Row, room: int) -> None:
    append = f"UPDATE {TABLE} SET body = CONCAT(body, UNHEX(%s)) WHERE id = %s"
    with transaction.atomic(database.alias), database.cursor() as cursor:
        number = _insert(database, [row._replace(body=b"")])
        for start in range(0, len(row.body), room):
            cursor.execute(append, [row.body[start : start + room].hex(), number])


def _is_missing_table(error: DatabaseError) -> bool:
    state = getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None)
    return state == "42P01" or error.args[:1] == (1146,) or "no such table" in str(error)


def _parcel(
    _: int, job_id: str, queue: str, body: bytes, stored: bytes, sent_at: int
) -> OutgoingJob:
    route, waited = _decode_route(stored), max(now() - sent_at, 0)
    if route.delay is not None:
        route.delay = max(route.delay - waited, 0)
    if route.expires is not None:
        route.expires -= waited
    return OutgoingJob(queue, job_id, bytes(body), route)


def _list(values: Sequence[object]) -> str:
    return f"({', '.join(['%s'] * len(values))})"
