"""Reads what a queue holds, and changes it for an operator. Each Redis call does bounded work."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.json import encode
from msgspec.structs import replace

from redis_tasks.broker import job_sets, server_check
from redis_tasks.broker.connection import replicas
from redis_tasks.broker.job_sets import (
    END_OF_LIST,
    FIRST,
    LAST,
    PAGE_BYTES,
    PLAIN,
    TIMED,
    Cursor,
    JobSet,
    StoredJob,
    Words,
)
from redis_tasks.broker.queue_client import QueueClient
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.message import Limiter, random_token

# Pages grow from FIRST_PAGE to PAGE jobs, since most callers want only a few jobs.
FIRST_PAGE, PAGE = 25, 100
_SEARCH_PAGE = 1000  # most of these jobs are never decoded
_READERS = {"history": job_sets.history_page, "parked": job_sets.parked_page}


class FailureSummary(NamedTuple):
    """A count of the dead jobs with one task and one type of error, and the newest such job."""

    name: bytes
    jobs: int
    id: bytes
    time: int
    error: bytes
    body: bytes  # empty if the job is large


class QueueInspector(QueueClient):
    """The admin operations on one queue."""

    def server_time(self) -> int:
        """Return Redis's time, in seconds since 1970."""
        return int(self.send(("TIME",))[0])

    def server_info(self) -> dict[str, str]:
        facts: dict[str, str] = self.attempt(server_check.server_info, self.keys.base)
        return facts

    def may_wait(self) -> bool:
        return bool(self.attempt(replicas.may_wait, self.keys.base))

    def is_paused(self) -> bool:
        return bool(self.call("EXISTS", "paused"))

    # Job sets

    def lists(self) -> Iterator[JobSet]:
        """Yield the lists of ready jobs: quarantine, and then each priority."""
        yield JobSet(self.queue, FIRST, "suspect")
        levels = {0, *map(float, self.call("ZRANGEBYSCORE", "priorities", -100, 999))}
        for level in sorted(levels, reverse=True):  # a level may be half a priority
            name = f"ready:{level:g}" if level else "ready"
            yield JobSet(self.queue, PLAIN - int(2 * level), name)

    def ready(self) -> Iterator[JobSet]:
        """Yield the job sets of ready jobs: the lists, and then the waitlists."""
        yield from self.lists()
        for limiter in sorted(self.hash("gates:limits")):
            yield JobSet(self.queue, LAST, f"gate:line:{limiter.decode()}", "parked")

    def running(self) -> Iterator[JobSet]:
        """Yield each consumer's processing list."""
        for consumer in sorted(self.call("ZRANGE", "leases", 0, -1)):
            yield JobSet(self.queue, PLAIN, f"processing:{consumer.decode()}")

    def held(self) -> list[JobSet]:
        """Return the processing lists, and the inboxes from which jobs move to those."""
        lists = list(self.running())
        return [it._replace(name=it.name.replace("processing", "inbox", 1)) for it in lists] + lists

    def cancelled(self) -> JobSet:
        """Return the list of the cancelled jobs that a worker has yet to end."""
        return JobSet(self.queue, LAST, "ready:1000")

    def scheduled(self) -> JobSet:
        return JobSet(self.queue, TIMED, "scheduled", "parked")

    def blocked(self) -> JobSet:
        """Return the job set of the jobs that wait for earlier steps, or for a notification."""
        return JobSet(self.queue, PLAIN, "blocked", "parked")

    def parked(self) -> JobSet:
        """Return the job set that has the scheduled and blocked jobs, and those on waitlists."""
        return JobSet(self.queue, PLAIN, "parked")

    def dead(self, kind: str | None = None) -> JobSet:
        """Return the job set of all dead jobs, or of those with one kind of failure."""
        return JobSet(self.queue, TIMED, f"dead:of:{kind}" if kind else "dead", "dead:jobs")

    def history(self) -> JobSet:
        """Return the job set of the ended jobs, which is read newest first."""
        return JobSet(self.queue, TIMED, "history")

    # Reading

    def read(
        self,
        job_set: JobSet,
        after: Cursor | None = None,
        down: bool = False,
        size: int = FIRST_PAGE,
        words: Words = (),
    ) -> Iterator[StoredJob]:
        """Yield the jobs that follow the cursor, reading a page at a time.

        If a list changes meanwhile, a job may appear twice; or be missed, unless it is read `down`.
        With `words`, each page ends with one item that stands for the jobs that were skipped.
        """
        usual = job_sets.sorted_page if job_set.bodies else job_sets.list_page
        read_page = _READERS.get(job_set.name, usual)
        while True:
            jobs, last, looked, has_more = read_page(self, job_set, after, down, size, words)
            yield from (job_sets.with_arguments(self, stored) for stored in jobs)
            if words and last:
                yield StoredJob(last, "", stands_for=looked - len(jobs))
            if not has_more:
                return
            after, size = last, min(2 * size, _SEARCH_PAGE if words else PAGE)

    def waiting(self) -> Iterator[StoredJob]:
        """Yield every job that isn't running, dead or cancelled."""
        for job_set in (*self.ready(), self.scheduled(), self.blocked()):
            yield from (stored for stored in self.read(job_set) if stored.state != "cancelled")

    def find(self, job_set: JobSet, job_id: str) -> StoredJob | None:
        """Return the job with this id, or None. The job set must be a sorted set."""
        return job_sets.find_in_sorted(self, job_set, job_id)

    def find_parked(self, job_id: str) -> StoredJob | None:
        if not (body := self.call("HGET", "parked", job_id)):
            return None
        cursor = Cursor(self.parked(), 0, job_id)
        on_waitlist = StoredJob(cursor, "ready", body, job_sets.read_job(body))
        timed = self.find(self.scheduled(), job_id) or self.find(self.blocked(), job_id)
        return timed or job_sets.with_arguments(self, on_waitlist)

    def ids_with_prefix(self, job_set: JobSet, token_prefix: str) -> Iterator[str]:
        """Yield the ids in a sorted set whose token begins with these hexadecimal digits."""
        pattern = f"*.{token_prefix}{'?' * (20 - len(token_prefix))}"
        for page in self.scan("ZSCAN", job_set.name, "MATCH", pattern):
            yield from (job_id.decode(errors="replace") for job_id in page[::2])

    def failure_kinds(self) -> Iterator[str]:
        """Yield each kind of failure among the dead jobs: a task and an error type, as JSON."""
        return (name.decode() for page in self.scan("SSCAN", "dead:kinds") for name in page)

    def failure_summaries(self, names: Sequence[str]) -> Iterator[FailureSummary]:
        """Yield a summary of each of these kinds of failure that still has dead jobs."""
        done = 0
        while done < len(names):
            rows = self.run("admin/dead_kinds", PAGE_BYTES, *names[done : done + PAGE])
            done += len(rows)
            yield from (FailureSummary(*row) for row in rows if row)

    def newest_errors(self, job_set: JobSet, count: int) -> list[bytes]:
        ids = self.call("ZREVRANGE", job_set.name, 0, count - 1)
        return list(filter(None, self.call("HMGET", "dead:errors", *ids))) if ids else []

    def count_until(self, job_set: JobSet, score: int | None) -> int:
        return int(self.call("ZCOUNT", job_set.name, "-inf", "+inf" if score is None else score))

    def hash(self, name: str) -> dict[bytes, bytes]:
        """Return a whole hash, read in pages."""
        fields: dict[bytes, bytes] = {}
        for page in self.scan("HSCAN", name):
            fields.update(zip(page[::2], page[1::2], strict=True))
        return fields

    # Changing

    def cancel(self, job_id: str) -> bool:
        return bool(self.run("cancel", job_id))

    def withdraw(self, stored: StoredJob) -> bool:
        """Cancel a job that has been read. Return True if it is certain never to start."""
        job_set, where = stored.cursor.job_set, list[object]()
        if stored.state == "ready" and not (job_set.bodies or job_set == self.parked()):
            is_near_front = 2 * stored.cursor.score <= self.call("LLEN", job_set.name)
            where = [job_set.name, stored.body, -1 if is_near_front else 1]
        return bool(self.run("cancel", stored.id, *where) == 2)

    def purge_list(
        self, job_set: JobSet, tasks: Collection[str], done: Callable[[int], None]
    ) -> None:
        """Cancel a list's jobs, or those of these tasks. `done` gets each page's count."""
        position, names = END_OF_LIST, encode(dict.fromkeys(tasks, 1)) if tasks else b""
        while position:
            new_ids = f"{self.queue}.{random_token()[:16]}"
            position, count = self.run("admin/purge_list", job_set.name, position, names, new_ids)
            done(count)

    def purge_parked(self, ids: Sequence[str]) -> int:
        return int(self.run("admin/purge_parked", *ids))

    def make_due(self, job_id: str) -> None:
        """Make a scheduled job due now."""
        self.call("ZADD", "scheduled", "XX", 0, job_id)

    def reset_rate_limits(self) -> int:
        """Reset the rate limits that are holding jobs back, and return how many there were."""
        limiters = self.call("ZRANGE", "gates:due", 0, -1)
        for limiter in limiters:
            self.call("DEL", f"gate:starts:{limiter.decode()}")
            self.call("ZADD", "gates:due", 0, limiter)
        return len(limiters)

    def hurry_batches(self) -> int:
        """Make the batches that wait for more jobs ready, and return how many there were."""
        hurried = 0
        for name, stored in self.hash("gates:limits").items():
            if (limiter := msgspec.json.decode(stored, type=Limiter)).linger:
                self.call("HSET", "gates:limits", name, encode(replace(limiter, linger=0)))
                self.call("ZADD", "gates:due", 0, name)
                hurried += 1
        return hurried

    def set_paused(self, paused: bool) -> None:
        self.run("admin/pause", int(paused))

    def retry_dead(self, jobs: Sequence[OutgoingJob]) -> int:
        """Enqueue each job in place of the dead job with its id, and return the count."""
        parts = [part for job in jobs for part in (job.id, encode(job.route), job.body)]
        return int(self.run("admin/retry_dead", *parts))

    def delete_dead(self, records: Sequence[tuple[str, Sequence[int | bytes]]]) -> int:
        """Delete dead jobs, each given by its id and its record for the history."""
        parts = [part for job_id, record in records for part in (job_id, *record)]
        return int(self.run("admin/delete_dead", *parts))
