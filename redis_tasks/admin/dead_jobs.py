"""Dead jobs: what they have in common, and sending them again or deleting them."""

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
    """The dead jobs of one task with one type of error. The last three are of the newest."""

    queue: str
    task: str
    type: str
    count: int
    latest: datetime
    message: str
    job_id: str
    args: dict[str, Any]  # empty if they are large


def failures(*, queue: str | None = None, task: str | None = None) -> list[FailureGroup]:
    """Largest first."""
    wanted = JobFilter.of({"task": task})
    groups = [
        _group(inspector.queue, kind)
        for inspector in inspectors(queue)
        for kind in inspector.kinds(sorted(wanted.kinds(inspector))[:_MAX_GROUPS])
    ]
    return sorted(groups, key=lambda group: (group.count, group.latest), reverse=True)


def count_dead(**filters: Unpack[Filters]) -> int:
    """Quick at any size, except with `error`, which has to read every job."""
    wanted, broker = JobFilter.of(filters), current_app().broker
    if wanted.error:
        return sum(map(wanted.takes, wanted.walk("dead")))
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
    """Send dead jobs again, from their first attempt: those given, or `all` that match.

    Returns how many there were. `progress` is told the number so far.
    """
    return _apply(_retry_dead, _chosen(jobs, all, JobFilter.of(filters)), progress)


def delete(
    *jobs: Named | Iterable[Named],
    all: bool = False,
    progress: OnProgress | None = None,
    **filters: Unpack[Filters],
) -> int:
    """Delete dead jobs for good. Like `retry` otherwise."""
    return _apply(_delete, _chosen(jobs, all, JobFilter.of(filters)), progress)


def _group(queue: str, kind: FailureSummary) -> FailureGroup:
    task, error_type = msgspec.json.decode(kind.name)
    message = msgspec.json.decode(kind.error, type=Error).message
    args = show(read_job(kind.body).args) if kind.body else {}
    job_id = kind.id.decode(errors="replace")
    return FailureGroup(
        queue, task, error_type, kind.size, moment(kind.time), message, job_id, args
    )


def _chosen(given: tuple[Any, ...], all: bool, wanted: JobFilter) -> Iterator[OutgoingJob]:
    if bool(given) == all:
        raise ConfigurationError("name the jobs, or ask for all, but not both")
    jobs = [job for one in given for job in (one if _holds_several(one) else [one])]
    found = _oldest_first(wanted) if all else _named(jobs, wanted)
    yield from (OutgoingJob(s.queue, s.id, s.body) for s in found if wanted.takes(s))


def _named(jobs: list[Any], wanted: JobFilter) -> Iterator[StoredJob]:
    """The jobs as they are stored now. A `JobInfo` may be out of date, so it only names one."""
    only = wanted.queue and queue_named(wanted.queue)
    for queue, run in groupby(jobs, lambda job: job.queue if isinstance(job, JobInfo) else None):
        if queue is None:
            for job in run:
                yield from _with_id(job.id if isinstance(job, Job) else str(job), wanted)
        elif only in ("", queue):
            while page := list(islice(run, PAGE)):
                yield from _read_again(current_app().broker.inspector(queue), page)


def _read_again(inspector: QueueInspector, jobs: list[JobInfo]) -> Iterator[StoredJob]:
    """The jobs of a listing are mostly neighbours, so one read finds most of them."""
    dead, times = inspector.dead(), [score_of(job.time) for job in jobs if job.time]
    nearby = inspector.read(dead, Cursor(dead, min(times, default=0)), size=len(jobs))
    found = {stored.id: stored for stored in islice(nearby, len(jobs))}
    return filter(None, (found.get(job.id) or inspector.find(dead, job.id) for job in jobs))


def _holds_several(given: Any) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str)


def _oldest_first(wanted: JobFilter) -> Iterator[StoredJob]:
    """Stops at the job that is newest now, since those that are retried may die again."""
    if newest := next(wanted.walk("dead"), None):
        walk = by_time(wanted.dead_job_sets(), None)
        yield from takewhile(lambda stored: stored.cursor.score <= newest.cursor.score, walk)


def _with_id(given: str, wanted: JobFilter) -> Iterator[StoredJob]:
    job_id, homes = locate(given, wanted.queue)
    return filter(None, (inspector.find(inspector.dead(), job_id) for inspector in homes))


def _apply(
    change: Callable[[QueueInspector, list[OutgoingJob]], int],
    dead: Iterator[OutgoingJob],
    progress: OnProgress | None,
) -> int:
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
    message, body = read_job(dead.body), dead.body
    if message.id:  # `started` says that the job may have a cursor and steps to resume from
        body = amend(body, history=AttemptHistory(started=True), expires=None, at=now_ms())
    route = Route.for_job(message.control or NO_CONTROL, dead.id)
    return OutgoingJob(dead.queue, dead.id, body, route)


def _delete(inspector: QueueInspector, jobs: list[OutgoingJob]) -> int:
    return inspector.delete_dead([job.id for job in jobs])
