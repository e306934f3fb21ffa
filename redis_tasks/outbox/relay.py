"""Moves the rows that their senders have left behind to Redis, and measures how many there are."""

import atexit
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby

from msgspec import DecodeError

from redis_tasks.broker import RedisBroker
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.outbox.rows import Destination, destination_of, to_job
from redis_tasks.outbox.table import OutboxTable, RowSummary
from redis_tasks.protocol.commands import MAX_BATCH_BYTES, MAX_BATCH_JOBS, OutgoingJob
from redis_tasks.protocol.outbox import OutboxDatabase, SqlConnection
from redis_tasks.utils.chunks import chunked
from redis_tasks.utils.clock import NEVER, microseconds, now_us
from redis_tasks.utils.log import log
from redis_tasks.utils.service import Service

INTERVAL = 5.0
STALE_AFTER = 10.0  # seconds; a younger row is left to its sender
ABANDONED_AFTER = 600.0  # seconds; by then another project's workers would have taken their row
_STOP_TIMEOUT = 2.0

RedisCall = Callable[[Sequence[OutgoingJob]], object]


@dataclass
class Backlog:
    """What one outbox holds."""

    rows: int = 0
    oldest: float = 0.0  # seconds since the first of them was sent
    # These are the old rows that name another Redis or prefix. They aren't counted above.
    abandoned: Counter[Destination] = field(default_factory=Counter)


class _Scan:
    """One pass over an outbox. It yields this app's rows, and adds them up as it goes."""

    def __init__(self, broker: RedisBroker, table: OutboxTable) -> None:
        self._broker, self._table = broker, table
        self._own = Destination.of(broker.settings)
        self.backlog = Backlog()

    def rows(self, older_than: float) -> Iterator[RowSummary]:
        backlog, now = self.backlog, now_us()
        for row in self._table.summaries():
            destination, age = destination_of(row.route), (now - row.sent_at) / microseconds(1)
            if self._is_ours(destination):
                backlog.rows, backlog.oldest = backlog.rows + 1, max(backlog.oldest, age)
                if age > older_than:
                    yield row
            elif age > ABANDONED_AFTER:
                backlog.abandoned[destination] += 1

    def _is_ours(self, destination: Destination) -> bool:
        if destination == self._own or not destination.redis:
            return True
        return destination.prefix == self._own.prefix and destination.redis in self._other_names

    @cached_property
    def _other_names(self) -> set[str]:
        """The names by which senders have reached this Redis, as through a proxy."""
        with suppress(BrokerUnavailable):
            return self._broker.known_names()
        return set()


def measure(database: OutboxDatabase, broker: RedisBroker) -> Backlog | None:
    """Return what the database's outbox holds, or None if it has no table."""

    def add_up(connection: SqlConnection) -> Backlog:
        scan = _Scan(broker, OutboxTable(connection))
        next(scan.rows(older_than=NEVER), None)
        return scan.backlog

    return database.visit(add_up)


def holds(database: OutboxDatabase, job_id: str) -> bool:
    """Return whether the job is in the database's outbox, as far as that can be read."""
    with suppress(*database.errors):
        return bool(database.visit(lambda connection: OutboxTable(connection).fetch([job_id])))
    return False


def relay_service(database: OutboxDatabase, broker: RedisBroker, forever: bool = True) -> Service:
    """Return a service that relays the database's rows. Unless `forever`, it ends with the last."""
    name, warned = f"outbox of database {database.name!r}", set[Destination]()

    def tick() -> float:
        if broker.is_closed:
            return NEVER
        backlog = database.visit(partial(_relay, name, broker)) or Backlog()
        for other in backlog.abandoned.keys() - warned:
            warned.add(other)
            message = "%s has old jobs for Redis %r and PREFIX %r. Run `doctor` for the remedy."
            log.warning(message, name, other.redis, other.prefix)
        return INTERVAL if forever or backlog.rows else NEVER

    service = Service(name, tick, expected=(*database.errors, BrokerUnavailable, DecodeError))
    # Let a tick end before the exit. A database driver that is in OpenSSL would crash.
    atexit.register(service.stop, _STOP_TIMEOUT)
    return service


def _relay(name: str, broker: RedisBroker, connection: SqlConnection) -> Backlog:
    """Forward the stale rows in order, and return what the outbox held. This locks no row.

    A failure holds up only its own queue and the rest of the same send. It is raised at the end.
    """
    scan = _Scan(broker, table := OutboxTable(connection))
    failed_queues: set[str] = set()
    failed_sends: set[int] = set()
    failures: list[Exception] = []

    def send(rows: Sequence[RowSummary]) -> bool:
        try:
            forward(table, broker, [row.job_id for row in rows], is_late=True)
        except (BrokerUnavailable, DecodeError) as error:
            failures.append(error)
            return False
        log.info("%s: relayed %d job(s)", name, len(rows))
        return True

    sized = ((row, row.size) for row in scan.rows(STALE_AFTER))
    for page in chunked(sized, MAX_BATCH_JOBS, MAX_BATCH_BYTES):
        if not failures and send(page):
            continue
        for queue, group in groupby(page, operator.attrgetter("queue")):
            rows = [row for row in group if row.sent_at not in failed_sends]
            if rows and (queue in failed_queues or not send(rows)):
                failed_queues.add(queue)
                failed_sends.update(row.sent_at for row in rows)
    if failed_queues:
        raise failures[-1]
    return scan.backlog


def forward(
    table: OutboxTable,
    broker: RedisBroker,
    job_ids: Sequence[str],
    call: Callable[[RedisCall, Sequence[OutgoingJob]], object] = operator.call,
    is_late: bool = False,
) -> None:
    """Move to Redis those of the jobs that are in the table. `call` makes each call to Redis.

    The rows are read back because only the table knows what was committed. A commit hook also runs
    after a rollback to a manual savepoint, and after PostgreSQL has turned COMMIT into a rollback.
    """
    if rows := table.fetch(job_ids):
        jobs = [to_job(row, is_late) for row in rows.values()]
        call(broker.send, jobs)
        table.delete(list(rows))
        call(broker.expire_markers, jobs)
