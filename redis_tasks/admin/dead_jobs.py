"""Groups, counts, retries and deletes dead jobs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, islice, takewhile
from typing import Any, Unpack

import msgspec

from redis_tasks.admin.filters import Filters, JobFilter, by_time, moment, score_of
from redis_tasks.admin.listing import JobInfo, locate
from redis_tasks.admin.overview import inspectors, queue_named
from redis_tasks.app.application import current_app
from redis_tasks.broker.inspector import (
    PAGE,
    PAGE_BYTES,
    Cursor,
    FailureSummary,
    QueueInspector,
    StoredJob,
    read_job,
)
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.batching import split_by_queue
from redis_tasks.protocol.commands import OutgoingJob, Route
from redis_tasks.protocol.message import NO_CONTROL, AttemptHistory, Error, amend
from redis_tasks.tasks.handle import Job
from redis_tasks.tasks.signature import show
from redis_tasks.utils.chunks import chunked
from redis_tasks.utils.clock import now_ms

_MAX_GROUPS = 500  # per queue

OnProgress = Callable[[int], object]
Named = str | Job[Any] | JobInfo


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """The dead jobs of one task with one type of error.

    `latest`, `message`, `job_id` and `args` describe the newest of these jobs.
    """

    queue: str
    task: str
    type: str
    count: int
    latest: datetime
    message: str
    job_id: str
    args: dict[str, Any]  # empty if the arguments are large


def failures(*, queue: str | None = None, task: str | None = None) -> list[FailureGroup]:
    """Return the dead jobs grouped by task and type of error, largest group first."""
    wanted = JobFilter.of({"task": task})
    groups = [
        _group(inspector.queue, summary)
        for inspector in inspectors(queue)
        for summary in inspector.failure_summaries(sorted(wanted.kinds(inspector))[:_MAX_GROUPS])
    ]
    return sorted(groups, key=lambda group: (group.count, group.latest), reverse=True)


def count_dead(**filters: Unpack[Filters]) -> int:
    """Return how many dead jobs match. Only the `error` filter is slow: it reads every job."""
    wanted, broker = JobFilter.of(filters), current_app().broker
    if wanted.error:
        return sum(map(wanted.matches, wanted.walk("dead")))
    return sum(
        broker.inspector(job_set.queue).count_until(job_set, wanted.until)
        for job_set in wanted.dead_job_sets()
    )


def retry(
    *jobs: Named | Iterable[Named],
    all: bool = False,
    progress: OnProgress | None = None,
    **filters: Unpack[Filters],
) -> int:
    """Send dead jobs again from their first attempt: the given jobs, or `all` that match.

    Return how many jobs were retried. `progress` is called with the count so far.
    """
    return _apply(_retry_dead, _chosen(jobs, all, JobFilter.of(filters)), progress)


def delete(
    *jobs: Named | Iterable[Named],
    all: bool = False,
    progress: OnProgress | None = None,
    **filters: Unpack[Filters],
) -> int:
    """Delete dead jobs for good. The arguments and the result are the same as for `retry`."""
    return _apply(_delete, _chosen(jobs, all, JobFilter.of(filters)), progress)


def _group(queue: str, summary: FailureSummary) -> FailureGroup:
    task, error_type = msgspec.json.decode(summary.name)
    message = msgspec.json.decode(summary.error, type=Error).message
    args = show(read_job(summary.body).args) if summary.body else {}
    job_id = summary.id.decode(errors="replace")
    latest = moment(summary.time)
    return FailureGroup(queue, task, error_type, summary.jobs, latest, message, job_id, args)


def _chosen(given: tuple[Any, ...], all: bool, wanted: JobFilter) -> Iterator[OutgoingJob]:
    """Yield the dead jobs to change: the given ones, or all that match the filter."""
    if bool(given) == all:
        raise ConfigurationError("name the jobs, or ask for all, but not both")
    jobs = [job for one in given for job in (one if _holds_several(one) else [one])]
    found = _oldest_first(wanted) if all else _named(jobs, wanted)
    yield from (OutgoingJob(s.queue, s.id, s.body) for s in found if wanted.matches(s))


def _named(jobs: list[Any], wanted: JobFilter) -> Iterator[StoredJob]:
    """Read the given jobs from Redis. A `JobInfo` may be stale, so its body isn't used."""
    only_queue = wanted.queue and queue_named(wanted.queue)
    for queue, same_queue in groupby(
        jobs, lambda job: job.queue if isinstance(job, JobInfo) else None
    ):
        if queue is None:
            for job in same_queue:
                yield from _with_id(job.id if isinstance(job, Job) else str(job), wanted)
        elif only_queue in ("", queue):
            while page := list(islice(same_queue, PAGE)):
                yield from _read_again(current_app().broker.inspector(queue), page)


def _read_again(inspector: QueueInspector, jobs: list[JobInfo]) -> Iterator[StoredJob]:
    """Read listed jobs again. Most are neighbours in the dead set, so one read finds them."""
    dead, times = inspector.dead(), [score_of(job.time) for job in jobs if job.time]
    nearby = inspector.read(dead, Cursor(dead, min(times, default=0)), size=len(jobs))
    found = {stored.id: stored for stored in islice(nearby, len(jobs))}
    return filter(None, (found.get(job.id) or inspector.find(dead, job.id) for job in jobs))


def _holds_several(given: Any) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str)


def _oldest_first(wanted: JobFilter) -> Iterator[StoredJob]:
    """Yield dead jobs, oldest first. Stop at the current newest: a retried job may die again."""
    if newest := next(wanted.walk("dead"), None):
        walk = by_time(wanted.dead_job_sets(), None)
        yield from takewhile(lambda stored: stored.cursor.score <= newest.cursor.score, walk)


def _with_id(given: str, wanted: JobFilter) -> Iterator[StoredJob]:
    job_id, candidates = locate(given, wanted.queue)
    return filter(None, (inspector.find(inspector.dead(), job_id) for inspector in candidates))


def _apply(
    change: Callable[[QueueInspector, list[OutgoingJob]], int],
    dead: Iterator[OutgoingJob],
    progress: OnProgress | None,
) -> int:
    """Apply `change` to the jobs in batches, and return how many jobs it changed."""
    changed = 0
    for page in chunked(((job, len(job.body)) for job in dead), PAGE, PAGE_BYTES):
        for batch in split_by_queue(page):
            changed += change(current_app().broker.inspector(batch[0].queue), batch)
        if progress:
            progress(changed)
    return changed


def _retry_dead(inspector: QueueInspector, jobs: list[OutgoingJob]) -> int:
    return inspector.retry_dead(list(map(_as_first_attempt, jobs)))


def _as_first_attempt(dead: OutgoingJob) -> OutgoingJob:
    """Return the dead job with its history and expiry cleared, ready to be sent again."""
    message, body = read_job(dead.body), dead.body
    # `started` tells the worker that the job may have a cursor and steps to resume from.
    if message.id:
        body = amend(body, history=AttemptHistory(started=True), expires=None, at=now_ms())
    route = Route.for_job(message.control or NO_CONTROL, dead.id)
    return OutgoingJob(dead.queue, dead.id, body, route)


def _delete(inspector: QueueInspector, jobs: list[OutgoingJob]) -> int:
    return inspector.delete_dead([job.id for job in jobs])
