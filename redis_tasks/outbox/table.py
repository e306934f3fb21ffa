"""The SQL of the outbox, which Django and SQLAlchemy share.

It is written out because an ORM takes longer to build these statements than the database takes to
run them.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.commands import MAX_BATCH_BYTES, MAX_BATCH_JOBS
from redis_tasks.protocol.message import decode
from redis_tasks.protocol.outbox import Row, SqlConnection
from redis_tasks.utils.chunks import chunked
from redis_tasks.utils.log import first_line

_COLUMNS = ", ".join(Row._fields)
# A delete needn't wait for the disk: if a crash brings the row back, Redis ignores the resend.
_NO_FLUSH = " AND set_config('synchronous_commit', 'off', true) = 'off'"
_ROW_OVERHEAD = 64  # bytes for the time, and for the punctuation around the values
_STATEMENT_OVERHEAD = 4096
_SMALLEST_PACKET = 1024 * 1024  # the lowest default that MySQL's max_allowed_packet has had
_READ_ONLY = re.compile("read.?only", re.IGNORECASE)
_MISSING = re.compile(r"no such table|\(1146,|1146 \(42S02\)")


class Unwritable(Exception):
    """The transaction can't write rows, but is still usable. It is read-only, or is locked out."""


class MissingTable(Unwritable):
    """The database has no outbox table."""


class RowSummary(NamedTuple):
    """What the relay needs to know about a row before it reads the job."""

    job_id: str
    queue: str
    route: bytes
    sent_at: int
    size: int


class OutboxTable:
    def __init__(self, connection: SqlConnection) -> None:
        self._connection, self._execute = connection, connection.execute
        self._table, self._vendor = connection.table, connection.vendor

    def check_writable(self) -> None:
        """Raise Unwritable if an insert would abort the transaction, as any error does there."""
        if self._vendor == "postgresql":
            query = "SELECT current_setting('transaction_read_only'), to_regclass(%s) IS NULL"
            [(read_only, is_missing)] = self._execute(query, [self._table])
            if read_only == "on":
                raise Unwritable("the transaction is read-only")
            if is_missing:
                raise MissingTable(f"there is no table {self._table}")

    def insert(self, rows: Sequence[Row]) -> None:
        """Add the rows in the caller's transaction, with primary keys that rise in this order."""
        is_mysql = self._vendor == "mysql"
        room = self._room_on_mysql(rows) if is_mysql else MAX_BATCH_BYTES
        try:
            for chunk in chunked([(row, _size(row)) for row in rows], MAX_BATCH_JOBS, room):
                if is_mysql and _size(chunk[0]) > room:  # such a row has a chunk to itself
                    self._insert_in_pieces(chunk[0], room)
                else:
                    self._insert_at_once(chunk)
        except Exception as error:
            reason = first_line(error)
            if self._vendor != "postgresql":
                if _MISSING.search(reason):
                    raise MissingTable(reason) from error
                if _READ_ONLY.search(reason) or "database is locked" in reason:
                    raise Unwritable(reason) from error
            raise

    def fetch(self, job_ids: Sequence[str]) -> dict[int, Row]:
        """Return the rows of these jobs by primary key, in the order of the keys."""
        query = f"SELECT id, {_COLUMNS} FROM {self._table} WHERE job_id IN {_placeholders(job_ids)}"
        return {key: Row(*values) for key, *values in sorted(self._execute(query, job_ids))}

    def delete(self, keys: Sequence[int]) -> None:
        table = self._table
        if self._vendor == "mysql":
            # With IN, MySQL would scan a small table, and wait for every open transaction's rows.
            sent = " UNION ALL ".join([f"SELECT {key:d} AS id" for key in keys])
            join = f"STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {table}.id = sent.id"
            statement = f"DELETE {table} FROM ({sent}) AS sent {join}"
        else:
            statement = f"DELETE FROM {table} WHERE id IN ({', '.join([f'{k:d}' for k in keys])})"
            if self._vendor == "postgresql" and self._connection.autocommit:
                statement += _NO_FLUSH
        self._execute(statement)

    def summaries(self) -> Iterator[RowSummary]:
        """Yield the rows in the order of their keys. A replica yields none."""
        query = (
            f"SELECT id, job_id, queue, route, sent_at, LENGTH(body) FROM {self._table} "
            f"WHERE id > %s ORDER BY id {self._connection.limit(MAX_BATCH_JOBS)}"
        )
        rows = self._execute(query, [0])
        if rows and self._is_replica():
            return
        while rows:
            yield from (RowSummary(*row[1:]) for row in rows)
            rows = self._execute(query, [rows[-1][0]]) if len(rows) == MAX_BATCH_JOBS else []

    def _is_replica(self) -> bool:
        """Return whether the database is read-only. A replica may show rows that were long sent."""
        try:
            self._execute(f"DELETE FROM {self._table} WHERE 1 = 0")  # this waits for no row's lock
        except Exception as error:
            if _READ_ONLY.search(first_line(error)):
                return True
            raise
        return False

    def _insert_at_once(self, rows: Sequence[Row]) -> None:
        places = ", ".join([_placeholders(rows[0])] * len(rows))
        values = [value for row in rows for value in row]
        self._execute(f"INSERT INTO {self._table} ({_COLUMNS}) VALUES {places}", values)

    def _insert_in_pieces(self, row: Row, room: int) -> None:
        self._insert_at_once([row._replace(body=b"")])
        [(key,)] = self._execute("SELECT LAST_INSERT_ID()")
        append = f"UPDATE {self._table} SET body = CONCAT(body, UNHEX(%s)) WHERE id = %s"
        try:
            for start in range(0, len(row.body), room):
                self._execute(append, [row.body[start : start + room].hex(), key])
        except BaseException:
            self.delete([key])  # the caller may commit in spite of the error
            raise

    def _room_on_mysql(self, rows: Sequence[Row]) -> int:
        """Return how many bytes of rows fit in one statement. A driver may double each byte."""
        packet = _SMALLEST_PACKET
        if 2 * sum(map(_size, rows)) > packet - _STATEMENT_OVERHEAD:
            [(packet,)] = self._execute("SELECT @@max_allowed_packet")
        for row in rows:
            if _size(row) > packet - _STATEMENT_OVERHEAD:
                raise ConfigurationError(
                    f"a job of {decode(row.body).task} can't be stored in the outbox: its "
                    f"{_size(row)} bytes don't fit the server's max_allowed_packet of {packet}. "
                    "Raise that, or pass a reference to the data."
                )
        return (packet - _STATEMENT_OVERHEAD) // 2


def _size(row: Row) -> int:
    return len(row.job_id) + len(row.queue) + len(row.body) + len(row.route) + _ROW_OVERHEAD


def _placeholders(values: Sequence[object]) -> str:
    return f"({', '.join(['%s'] * len(values))})"
