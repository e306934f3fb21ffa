"""The SQL of the outbox.

It is written out because the ORM takes longer to build these statements than the database takes
to run them.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from django.db import DatabaseError, transaction

from django_integration.db.connections import Database
from redis_tasks.errors import ConfigurationError
from redis_tasks.outbox import Row, StaleRow
from redis_tasks.protocol.commands import MAX_BATCH_BYTES, MAX_BATCH_JOBS
from redis_tasks.protocol.message import decode
from redis_tasks.utils.chunks import chunked

TABLE = "redis_tasks_outbox"

_COLUMNS = ", ".join(Row._fields)
_STALE = (
    f"SELECT id, job_id, queue, sent_at, LENGTH(body) FROM {TABLE} "
    "WHERE id > %s AND sent_at < %s ORDER BY id"
)
# A delete needn't wait for the disk: if a crash brings the row back, Redis ignores the resend.
_NO_FLUSH = " AND set_config('synchronous_commit', 'off', true) = 'off'"
_ROW_OVERHEAD = 64  # bytes for the time, and for the punctuation around the values
_STATEMENT_OVERHEAD = 4096
_SMALLEST_PACKET = 1024 * 1024  # the lowest default that MySQL's max_allowed_packet has had


class OutboxTable:
    """The `OutboxStore` on one of Django's connections."""

    def __init__(self, database: Database) -> None:
        self.name = f"outbox of database {database.alias!r}"
        self._database = database

    def insert(self, rows: Sequence[Row]) -> None:
        database = self._database
        try:
            is_mysql = database.vendor == "mysql"
            room = self._room_on_mysql(rows) if is_mysql else MAX_BATCH_BYTES
            for chunk in chunked([(row, _size(row)) for row in rows], MAX_BATCH_JOBS, room):
                if is_mysql and _size(chunk[0]) > room:  # such a row has a chunk to itself
                    self._insert_in_pieces(chunk[0], room)
                else:
                    self._insert_at_once(chunk)
        except DatabaseError as error:
            if database.in_atomic_block:  # the ORM does the same after a failed write
                transaction.set_rollback(True, database.alias)
            if not _is_missing_table(error):
                raise
            raise ConfigurationError(
                f"a job can't be sent in a transaction on database {database.alias!r}, which has "
                f'no table {TABLE}. With "django_integration" in INSTALLED_APPS, run `manage.py '
                f'migrate --database {database.alias}`, or set REDIS_TASKS["OUTBOX"] to False.'
            ) from error

    def fetch(self, job_ids: Sequence[str]) -> dict[int, Row]:
        with self._database.cursor() as cursor:
            wanted = _placeholders(job_ids)
            cursor.execute(f"SELECT id, {_COLUMNS} FROM {TABLE} WHERE job_id IN {wanted}", job_ids)
            return {key: Row(*values) for key, *values in sorted(cursor.fetchall())}

    def delete(self, keys: Sequence[int]) -> None:
        database = self._database
        if database.vendor == "mysql":
            # With IN, MySQL would scan a small table, and wait for every open transaction's rows.
            sent = " UNION ALL ".join([f"SELECT {key:d} AS id" for key in keys])
            join = f"STRAIGHT_JOIN {TABLE} FORCE INDEX (PRIMARY) ON {TABLE}.id = sent.id"
            statement = f"DELETE {TABLE} FROM ({sent}) AS sent {join}"
        else:
            statement = f"DELETE FROM {TABLE} WHERE id IN ({', '.join([f'{k:d}' for k in keys])})"
            if database.vendor == "postgresql" and database.autocommit:
                statement += _NO_FLUSH
        with database.cursor() as cursor:
            cursor.execute(statement)

    def stale(self, before: int) -> Iterator[StaleRow]:
        after, page = 0, f"{_STALE} {self._database.ops.limit_offset_sql(0, MAX_BATCH_JOBS)}"
        while True:
            with self._database.cursor() as cursor:
                cursor.execute(page, [after, before])
                rows = cursor.fetchall()
            if not rows or self._is_replica():
                return
            yield from (StaleRow(*row[1:]) for row in rows)
            after = rows[-1][0]

    def _is_replica(self) -> bool:
        """Return whether the database is read-only. A replica may show rows that were long sent."""
        try:
            with self._database.cursor() as cursor:
                cursor.execute(f"DELETE FROM {TABLE} WHERE 1 = 0")  # this waits for no row's lock
        except DatabaseError as error:
            if re.search("read.?only", str(error), re.IGNORECASE):
                return True
            raise
        return False

    def _insert_at_once(self, rows: Sequence[Row]) -> Any:
        """Insert the rows with one statement. On MySQL, return the key of a single row."""
        places = ", ".join([_placeholders(rows[0])] * len(rows))
        values = [value for row in rows for value in row]
        with self._database.cursor() as cursor:
            cursor.execute(f"INSERT INTO {TABLE} ({_COLUMNS}) VALUES {places}", values)
            return getattr(cursor, "lastrowid", None)

    def _insert_in_pieces(self, row: Row, room: int) -> None:
        append = f"UPDATE {TABLE} SET body = CONCAT(body, UNHEX(%s)) WHERE id = %s"
        with transaction.atomic(self._database.alias), self._database.cursor() as cursor:
            key = self._insert_at_once([row._replace(body=b"")])
            for start in range(0, len(row.body), room):
                cursor.execute(append, [row.body[start : start + room].hex(), key])

    def _room_on_mysql(self, rows: Sequence[Row]) -> int:
        """Return how many bytes of rows fit in one statement. A driver may double each byte."""
        packet = _SMALLEST_PACKET
        if 2 * sum(map(_size, rows)) > packet - _STATEMENT_OVERHEAD:
            with self._database.cursor() as cursor:
                cursor.execute("SELECT @@max_allowed_packet")
                (packet,) = cursor.fetchone()
        for row in rows:
            if _size(row) > packet - _STATEMENT_OVERHEAD:
                raise ConfigurationError(
                    f"a job of {decode(row.body).task} can't be sent in a transaction on database "
                    f"{self._database.alias!r}: its {_size(row)} bytes don't fit the server's "
                    f"max_allowed_packet of {packet}. Raise that, or pass a reference to the data."
                )
        return (packet - _STATEMENT_OVERHEAD) // 2


def _size(row: Row) -> int:
    return len(row.job_id) + len(row.queue) + len(row.body) + len(row.route) + _ROW_OVERHEAD


def _is_missing_table(error: DatabaseError) -> bool:
    state = getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None)
    return state == "42P01" or error.args[:1] == (1146,) or "no such table" in str(error)


def _placeholders(values: Sequence[object]) -> str:
    return f"({', '.join(['%s'] * len(values))})"
