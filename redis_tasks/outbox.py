"""The outbox, without the SQL: a job sent in a transaction is a row in it until Redis has the job.

The sender forwards its rows just after the commit. If it dies first, or Redis is away, a worker
relays them later. Every row is sent with `once`, so it is safe for both to do it.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple, Protocol

import msgspec

from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.batching import split_by_queue
from redis_tasks.protocol.commands import MAX_BATCH_BYTES, MAX_BATCH_JOBS, OutgoingJob, Route
from redis_tasks.protocol.transport import Transport
from redis_tasks.utils.chunks import chunked
from redis_tasks.utils.clock import microseconds, now_us
from redis_tasks.utils.log import log

STALE_AFTER = 10.0  # seconds; a younger row is left to its sender

_decode_route = msgspec.json.Decoder(Route).decode


class Row(NamedTuple):
    """A job in the outbox. These are the columns of the table, apart from its primary key."""

    job_id: str
    queue: str
    body: bytes
    route: bytes
    sent_at: int  # microseconds since 1970; all the rows of one send have the same time


class StaleRow(NamedTuple):
    """What the relay needs to know about a row before it reads the job."""

    job_id: str
    queue: str
    sent_at: int
    size: int


class OutboxStore(Protocol):
    """The outbox table of one database."""

    name: str  # for log lines

    def insert(self, rows: Sequence[Row]) -> None:
        """Add the rows in the caller's transaction, with primary keys that rise in this order."""

    def fetch(self, job_ids: Sequence[str]) -> dict[int, Row]:
        """Return the rows of these jobs by primary key, in the order of the keys."""

    def delete(self, keys: Sequence[int]) -> None:
        """Remove the rows with these primary keys."""

    def stale(self, before: int) -> Iterator[StaleRow]:
        """Yield the rows that were sent before this time, in the order of their keys."""


class TransactionOutbox:
    """The rows that one transaction writes. Call `forward` once it has committed."""

    def __init__(self, store: OutboxStore, transport: Transport) -> None:
        self._store, self._transport = store, transport
        self._sizes: list[tuple[str, int]] = []

    def add(self, jobs: Sequence[OutgoingJob]) -> None:
        sent_at = now_us()
        ordered = chain.from_iterable(split_by_queue(jobs))  # as Redis must get them
        rows = [_to_row(job, sent_at) for job in ordered]
        self._store.insert(rows)
        self._sizes += [(row.job_id, len(row.body)) for row in rows]

    def forward(self) -> None:
        """Send what hasn't been sent yet. This never raises, because the commit stands."""
        sizes, self._sizes = self._sizes, []
        try:
            for job_ids in chunked(sizes, MAX_BATCH_JOBS, MAX_BATCH_BYTES):
                _forward(self._store, self._transport, job_ids)
        except Exception as error:
            log.warning("committed jobs stay in the outbox for a worker to relay: %s", error)


def relay(store: OutboxStore, transport: Transport) -> None:
    """Forward, in order, the rows that their senders have left behind. It locks no row.

    A failure holds up only its own queue and the rest of the same send. It is raised at the end.
    """
    failed_queues: set[str] = set()
    failed_sends: set[int] = set()
    failure = None
    stale = store.stale(now_us() - microseconds(STALE_AFTER))
    for queue, group in groupby(stale, attrgetter("queue")):
        for rows in chunked(((row, row.size) for row in group), MAX_BATCH_JOBS, MAX_BATCH_BYTES):
            job_ids = [row.job_id for row in rows if row.sent_at not in failed_sends]
            try:
                if job_ids and queue not in failed_queues:
                    _forward(store, transport, job_ids)
                    log.info("%s: relayed %d job(s)", store.name, len(job_ids))
            except (BrokerUnavailable, msgspec.DecodeError) as error:
                failure = error
                failed_queues.add(queue)
            if queue in failed_queues:
                failed_sends.update(row.sent_at for row in rows)
    if failure:
        raise failure


def _forward(store: OutboxStore, transport: Transport, job_ids: Sequence[str]) -> None:
    """Move to Redis those of the jobs that are in the table.

    The rows are read back because only the table knows what was committed. A commit hook also runs
    after a rollback to a manual savepoint, and after PostgreSQL has turned COMMIT into a rollback.
    """
    if rows := store.fetch(job_ids):
        jobs = list(map(_to_job, rows.values()))
        transport.send(jobs)
        store.delete(list(rows))
        transport.expire_markers(jobs)


def _to_row(job: OutgoingJob, sent_at: int) -> Row:
    route = msgspec.json.encode(job.rerouted(once=True).route)
    return Row(job.id, job.queue, job.body, route, sent_at)


def _to_job(row: Row) -> OutgoingJob:
    """Return the row's job, with the time that it has waited taken off its delay and expiry."""
    route, waited = _decode_route(row.route), max(now_us() - row.sent_at, 0)
    if route.delay is not None:
        route = msgspec.structs.replace(route, delay=max(route.delay - waited, 0))
    if route.expires is not None:
        route = msgspec.structs.replace(route, expires=route.expires - waited)
    return OutgoingJob(row.queue, row.job_id, bytes(row.body), route)
