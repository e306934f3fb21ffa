"""Reads what a queue holds, and changes its dead jobs. Each Redis call does bounded work."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.json import encode
from msgspec.structs import replace

from redis_tasks.broker import server_check
from redis_tasks.broker.connection import replicas
from redis_tasks.broker.connection.pool import ClientPool, ProducerClient
from redis_tasks.broker.connection.scripts import script
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.keys import WAKE, Keys
from redis_tasks.protocol.message import JobMessage, Limiter, Unreadable, decode

# Pages grow from FIRST_PAGE to PAGE jobs, since most callers want only a few jobs.
FIRST_PAGE, PAGE = 25, 100
PAGE_BYTES = 256 * 1024
_SCAN = 1000


class Counts(NamedTuple):
    """The reply of admin/count.lua. Times are in microseconds."""

    now: int
    ready: int
    scheduled: int
    running: int
    dead: int
    paused: bool
    heads: list[bytes]  # the first job of each list, and the next fair one
    first_due: int | None
    workers: list[bytes]


class JobSet(NamedTuple):
    """One Redis list or sorted set of jobs. Job sets sort in the order in which they are shown."""

    queue: str
    rank: int
    name: str
    bodies: str = ""  # the hash with a sorted set's job bodies; empty for a list, which holds them

    @property
    def timed(self) -> bool:
        """Whether this is a sorted set whose scores are times."""
        return self.rank == _TIMED


# These are the values of `JobSet.rank`. Each priority's list is ranked around `_PLAIN`.
_TIMED, _FIRST, _PLAIN, _LAST = 0, 1, 300, 600


class Cursor(NamedTuple):
    """The position of a job in a job set, from which a listing can resume."""

    job_set: JobSet
    score: int  # in a list, the number of jobs up to this one
    id: str = ""


class StoredJob(NamedTuple):
    """A job as it was read from a job set. Only a dead job has an `error`."""

    cursor: Cursor
    body: bytes
    job: JobMessage
    error: bytes | None = None
    cancelled: bool = False

    @property
    def id(self) -> str:
        return self.cursor.id or self.job.id

    @property
    def queue(self) -> str:
        return self.cursor.job_set.queue

    @property
    def size(self) -> int:
        return len(self.body) + len(self.error or b"")


class FailureSummary(NamedTuple):
    """A count of the dead jobs with one task and one type of error, and the newest such job."""

    name: bytes
    jobs: int
    id: bytes
    time: int
    error: bytes
    body: bytes  # empty if the job is large


class QueueInspector:
    """The admin operations on one queue."""

    def __init__(self, pool: ClientPool, keys: Keys, queue: str) -> None:
        self._pool, self._keys, self.queue = pool, keys, queue

    def counts(self) -> Counts:
        counts = Counts(*self._run("admin/count"))
        commands = map(tuple, counts.heads)
        heads = (self._attempt(ProducerClient.call, self._keys.base, each) for each in commands)
        return counts._replace(heads=list(filter(None, heads)))

    def server_time(self) -> int:
        """Return Redis's time, in seconds since 1970."""
        return int(self._attempt(ProducerClient.call, self._keys.base, ("TIME",))[0])

    def server_info(self) -> dict[str, str]:
        facts: dict[str, str] = self._attempt(server_check.server_info, self._keys.base)
        return facts

    def may_wait(self) -> bool:
        return bool(self._attempt(replicas.may_wait, self._keys.base))

    def ready(self) -> Iterator[JobSet]:
        """Yield the job sets of ready jobs: quarantine, each priority, then the waitlists."""
        yield JobSet(self.queue, _FIRST, "suspect")
        levels = {0, *map(float, self._call("ZRANGEBYSCORE", "priorities", -100, 999))}
        for level in sorted(levels, reverse=True):  # a level may be half a priority
            name = f"ready:{level:g}" if level else "ready"
            yield JobSet(self.queue, _PLAIN - int(2 * level), name)
        for limiter in sorted(self.hash("gates:limits")):
            yield JobSet(self.queue, _LAST, f"gate:line:{limiter.decode()}", "parked")

    def running(self) -> Iterator[JobSet]:
        """Yield each consumer's processing list."""
        for consumer in sorted(self._call("ZRANGE", "leases", 0, -1)):
            yield JobSet(self.queue, _PLAIN, f"processing:{consumer.decode()}")

    def scheduled(self) -> JobSet:
        return JobSet(self.queue, _TIMED, "scheduled", "parked")

    def blocked(self) -> JobSet:
        """Return the job set of the workflow steps that wait for earlier steps."""
        return JobSet(self.queue, _PLAIN, "blocked", "parked")

    def dead(self, kind: str | None = None) -> JobSet:
        """Return the job set of all dead jobs, or of those with one kind of failure."""
        return JobSet(self.queue, _TIMED, f"dead:of:{kind}" if kind else "dead", "dead:jobs")

    def read(
        self,
        job_set: JobSet,
        after: Cursor | None = None,
        down: bool = False,
        size: int = FIRST_PAGE,
    ) -> Iterator[StoredJob]:
        """Yield the jobs that follow the cursor, reading a page at a time.

        If a list changes meanwhile, a job may appear twice or be missed. Sorted sets are stable.
        """
        while True:
            if job_set.bodies:
                page = self._sorted_page(job_set, after, "down" if down else "up", size)
            else:
                page = self._list_page(job_set, max(after.score, 0) if after else 0, size)
            yield from (stored for stored in page if stored.body != WAKE)
            if len(page) < size and sum(stored.size for stored in page) < PAGE_BYTES:
                return
            after, size = page[-1].cursor, min(2 * size, PAGE)

    def waiting(self) -> Iterator[StoredJob]:
        """Yield every job that isn't running, dead or cancelled."""
        for job_set in (*self.ready(), self.scheduled(), self.blocked()):
            yield from (stored for stored in self.read(job_set) if not stored.cancelled)

    def find(self, job_set: JobSet, job_id: str) -> StoredJob | None:
        """Return the job with this id, or None. The job set must be a sorted set."""
        return next(iter(self._sorted_page(job_set, Cursor(job_set, 0, job_id), "one", 1)), None)

    def ids_with_prefix(self, job_set: JobSet, token_prefix: str) -> Iterator[str]:
        """Yield the ids in a sorted set whose token begins with these hexadecimal digits."""
        pattern = f"*.{token_prefix}{'?' * (20 - len(token_prefix))}"
        for page in self._scan("ZSCAN", job_set.name, "MATCH", pattern):
            yield from (job_id.decode(errors="replace") for job_id in page[::2])

    def failure_kinds(self) -> Iterator[str]:
        """Yield each kind of failure among the dead jobs: a task and an error type, as JSON."""
        return (name.decode() for page in self._scan("SSCAN", "dead:kinds") for name in page)

    def failure_summaries(self, names: Sequence[str]) -> Iterator[FailureSummary]:
        """Yield a summary of each of these kinds of failure that still has dead jobs."""
        done = 0
        while done < len(names):
            rows = self._run("admin/dead_kinds", PAGE_BYTES, *names[done : done + PAGE])
            done += len(rows)
            yield from (FailureSummary(*row) for row in rows if row)

    def count_until(self, job_set: JobSet, score: int | None) -> int:
        return int(self._call("ZCOUNT", job_set.name, "-inf", "+inf" if score is None else score))

    def hash(self, name: str) -> dict[bytes, bytes]:
        """Return a whole hash, read in pages."""
        fields: dict[bytes, bytes] = {}
        for page in self._scan("HSCAN", name):
            fields.update(zip(page[::2], page[1::2], strict=True))
        return fields

    def numbers(self, fields: Mapping[str, list[str]]) -> list[int]:
        """Return the numbers in these fields of several hashes, in one round trip."""
        return list(self._run("admin/numbers", encode(list(fields.items()))))

    def cancel(self, job_id: str) -> bool:
        return bool(self._run("cancel", job_id))

    def make_due(self, job_id: str) -> None:
        """Make a scheduled job due now."""
        self._call("ZADD", "scheduled", "XX", 0, job_id)

    def reset_rate_limits(self) -> int:
        """Reset the rate limits that are holding jobs back, and return how many there were."""
        limiters = self._call("ZRANGE", "gates:due", 0, -1)
        for limiter in limiters:
            self._call("DEL", f"gate:starts:{limiter.decode()}")
            self._call("ZADD", "gates:due", 0, limiter)
        return len(limiters)

    def hurry_batches(self) -> int:
        """Make the batches that wait for more jobs ready, and return how many there were."""
        hurried = 0
        for name, stored in self.hash("gates:limits").items():
            if (limiter := msgspec.json.decode(stored, type=Limiter)).linger:
                self._call("HSET", "gates:limits", name, encode(replace(limiter, linger=0)))
                self._call("ZADD", "gates:due", 0, name)
                hurried += 1
        return hurried

    def set_paused(self, paused: bool) -> None:
        self._run("admin/pause", int(paused))

    def retry_dead(self, jobs: Sequence[OutgoingJob]) -> int:
        """Enqueue each job in place of the dead job with its id, and return the count."""
        parts = [part for job in jobs for part in (job.id, encode(job.route), job.body)]
        return int(self._run("admin/retry_dead", *parts))

    def delete_dead(self, ids: Sequence[str]) -> int:
        return int(self._run("admin/delete_dead", *ids))

    def _list_page(self, job_set: JobSet, skip: int, size: int) -> list[StoredJob]:
        bodies = self._run("admin/read_list", job_set.name, skip, size, PAGE_BYTES)
        jobs = list(map(read_job, bodies))
        ids = [job.id for job in jobs]
        cancellations = self._call("ZMSCORE", "cancelled", *ids) if ids else ()
        rows = zip(bodies, jobs, cancellations, strict=True)
        return [
            StoredJob(Cursor(job_set, number), body, job, None, bool(cancellation))
            for number, (body, job, cancellation) in enumerate(rows, skip + 1)
        ]

    def _sorted_page(
        self, job_set: JobSet, after: Cursor | None, order: str, size: int
    ) -> list[StoredJob]:
        """Read one page of a sorted set. Cancelled jobs leave such sets, so it has none."""
        start = (after.id, after.score) if after else ("", "-inf" if order == "up" else "+inf")
        args = job_set.name, job_set.bodies, size, PAGE_BYTES, order, *start
        rows = self._run("admin/read", *args)
        return [
            StoredJob(
                Cursor(job_set, score, job_id.decode(errors="replace")), body, read_job(body), error
            )
            for job_id, score, body, error in rows
        ]

    def _scan(self, command: str, name: str, *options: str) -> Iterator[list[bytes]]:
        cursor = None
        while cursor != b"0":
            cursor, page = self._call(command, name, cursor or 0, "COUNT", _SCAN, *options)
            yield page

    def _run(self, name: str, *args: Any) -> Any:
        return self._attempt(ProducerClient.run, script(name), self._keys, *args)

    def _call(self, command: str, key: str, *args: Any) -> Any:
        full_command = (command, self._keys(key), *args)
        return self._attempt(ProducerClient.call, self._keys.base, full_command)

    def _attempt(self, action: Callable[..., Any], *args: Any) -> Any:
        try:
            return self._pool.attempt(action, *args)
        except BrokerUnavailable as error:
            reason = str(error)
            if "WRONGTYPE" in reason:
                reason = (
                    f"a key that begins with {self._keys.base.decode()} holds the wrong type of "
                    "value. Rename or delete it; does something else write to this Redis?"
                )
            raise BrokerUnavailable(f"queue {self.queue}: {reason}") from error


def read_job(body: bytes) -> JobMessage:
    """Decode a job. An unreadable body becomes a job with no task, and the body as arguments."""
    try:
        return decode(body)
    except Unreadable:
        return JobMessage("", Raw(body))


def summarize(counts: Counts) -> dict[str, Any]:
    """Return a queue's figures as `status` and the metrics show them."""
    # An overdue scheduled job counts towards the latency: no worker has made it ready.
    due = [read_job(head).at * 1000 for head in counts.heads] + [counts.first_due or 0]
    oldest = min([counts.now, *filter(None, due)])
    return {
        "ready": counts.ready,
        "scheduled": counts.scheduled,
        "running": counts.running,
        "dead": counts.dead,
        "latency": round((counts.now - oldest) / 1e6, 3),
        "paused": bool(counts.paused),
        "workers": len({msgspec.json.decode(process)["id"] for process in counts.workers}),
    }
