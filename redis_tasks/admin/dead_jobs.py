"""Groups, counts, retries and deletes dead jobs."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby, islice, takewhile
from typing import Any, Unpack

import msgspec
from msgspec.structs import replace

from redis_tasks.admin import lookup
from redis_tasks.admin.filters import Filters, JobFilter, errors_of, moment, score_of
from redis_tasks.admin.job_info import JobInfo
from redis_tasks.admin.overview import inspectors, queue_named
from redis_tasks.admin.sources import by_time, dead_job_sets, walk
from redis_tasks.app.application import current_app
from redis_tasks.broker import history
from redis_tasks.broker.inspector import PAGE, FailureSummary, QueueInspector
from redis_tasks.broker.job_sets import PAGE_BYTES, Cursor, StoredJob, read_job
from redis_tasks.broker.queue_client import holding
from redis_tasks.errors import ConfigurationError
from redis_tasks.execution.history import EVENTS_KEPT
from redis_tasks.protocol.commands import OutgoingJob, Route
from redis_tasks.protocol.history import Ending, shorten
from redis_tasks.protocol.message import (
    NO_CONTROL,
    NO_HISTORY,
    AttemptHistory,
    Error,
    Event,
    amend,
    queue_of,
)
from redis_tasks.tasks.handle import Job
from redis_tasks.tasks.signature import show
from redis_tasks.utils.chunks import chunked
from redis_tasks.utils.clock import now_ms
from redis_tasks.utils.masking import Mask

_MAX_GROUPS = 500  # per queue
_GROUPS_SAMPLED, _JOBS_SAMPLED = 100, 50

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
    args: dict[str, Any]  # if the job is large, this is empty, and `message` has its secrets masked
    messages: list[tuple[str, int]] = field(default_factory=list)  # the commonest comes first
    sampled: int = 0  # `messages` counts this many of the newest jobs


@dataclass(frozen=True, slots=True)
class DeadSurvey:
    """How many dead jobs match, how many of them later steps wait for, and when the last died."""

    count: int
    steps: int
    newest: datetime | None


def failures(
    *, queue: str | None = None, task: str | None = None, messages: bool = False
) -> list[FailureGroup]:
    """Return the dead jobs grouped by task and type of error, largest group first.

    With `messages`, each of the largest groups also counts the messages of its newest jobs.
    """
    wanted = JobFilter.of({"task": task})
    groups = [
        _group(inspector, summary)
        for inspector in holding(inspectors(queue), "dead")
        for summary in inspector.failure_summaries(sorted(wanted.kinds(inspector))[:_MAX_GROUPS])
    ]
    groups.sort(key=lambda group: (group.count, group.latest), reverse=True)
    if messages:
        groups[:_GROUPS_SAMPLED] = map(_with_messages, groups[:_GROUPS_SAMPLED])
    return groups


def count_dead(**filters: Unpack[Filters]) -> int:
    """Return how many dead jobs match. The filters `error` and `search` must read every job."""
    wanted, broker = JobFilter.of(filters), current_app().broker
    if wanted.error or wanted.search:
        return survey_dead(**filters).count
    return sum(
        broker.inspector(job_set.queue).count_until(job_set, wanted.until)
        for job_set in dead_job_sets(wanted)
    )


def survey_dead(**filters: Unpack[Filters]) -> DeadSurvey:
    """Return what a question about deleting the dead jobs that match must say."""
    wanted = JobFilter.of(filters)
    newest = next(filter(wanted.matches, walk("dead", wanted)), None)
    if not newest:
        return DeadSurvey(0, 0, None)
    wanted = dataclasses.replace(wanted, until=newest.cursor.score)
    job_sets, time = dead_job_sets(wanted), moment(newest.cursor.score)
    if wanted.error or wanted.search:  # no index can count these, so every match is read
        are_steps = Counter(
            map(_is_step, filter(wanted.matches, by_time(job_sets, None, wanted.words)))
        )
        return DeadSurvey(are_steps.total(), are_steps[True], time)
    may_have_steps = holding(inspectors(wanted.queue), "dead:farewells")
    candidates = by_time(job_sets, None, [b"successors"]) if may_have_steps else ()
    steps = sum(map(_is_step, filter(wanted.matches, candidates)))
    return DeadSurvey(count_dead(**filters | {"before": time}), steps, time)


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


def _is_step(dead: StoredJob) -> bool:
    """Return whether later steps of a workflow wait for the job."""
    return bool((dead.job.control or NO_CONTROL).successors)


def _group(inspector: QueueInspector, summary: FailureSummary) -> FailureGroup:
    task, error_type = msgspec.json.decode(summary.name)
    message = msgspec.json.decode(summary.error, type=Error).message
    job_id, job = summary.id.decode(errors="replace"), read_job(summary.body or b"{}")
    args = show(job.args) if summary.body and not job.detached else {}
    if (job.detached or not summary.body) and (large := inspector.find(inspector.dead(), job_id)):
        message = Mask(show(large.job.args), show(large.job.meta)).text(message)
    queue, latest = inspector.queue, moment(summary.time)
    return FailureGroup(queue, task, error_type, summary.jobs, latest, message, job_id, args)


def _with_messages(group: FailureGroup) -> FailureGroup:
    inspector = current_app().broker.inspector(group.queue)
    job_set = inspector.dead(msgspec.json.encode([group.task, group.type]).decode())
    errors = inspector.newest_errors(job_set, _JOBS_SAMPLED)
    counted = Counter(msgspec.json.decode(error, type=Error).message for error in errors)
    return dataclasses.replace(group, messages=counted.most_common(), sampled=len(errors))


def _chosen(given: tuple[Any, ...], all: bool, wanted: JobFilter) -> Iterator[StoredJob]:
    """Yield the dead jobs to change: the given ones, or all that match the filter."""
    if bool(given) == all:
        raise ConfigurationError("name the jobs, or ask for all, but not both")
    jobs = [job for one in given for job in (one if _holds_several(one) else [one])]
    found = _oldest_first(wanted) if all else _named(jobs, wanted)
    yield from filter(wanted.matches, found)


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
    if newest := next(walk("dead", dataclasses.replace(wanted, search="", error="")), None):
        found = by_time(dead_job_sets(wanted), None, wanted.words)
        yield from takewhile(lambda stored: stored.cursor.score <= newest.cursor.score, found)


def _with_id(given: str, wanted: JobFilter) -> Iterator[StoredJob]:
    if job_id := lookup.own_id(given):
        [inspector] = inspectors(wanted.queue or queue_of(job_id))
        found = inspector.find(inspector.dead(), job_id)
    else:
        found = lookup.find(given, wanted.queue)
    return iter([found] if found and found.state == "dead" else [])


def _apply(
    change: Callable[[QueueInspector, list[StoredJob]], int],
    dead: Iterator[StoredJob],
    progress: OnProgress | None,
) -> int:
    """Apply `change` to the jobs in batches, and return how many jobs it changed."""
    changed = 0
    for page in chunked(((job, job.size) for job in dead), PAGE, PAGE_BYTES):
        by_queue = defaultdict(list)
        for job in page:
            by_queue[job.queue].append(job)
        for queue, batch in by_queue.items():
            changed += change(current_app().broker.inspector(queue), batch)
        if progress:
            progress(changed)
    return changed


def _retry_dead(inspector: QueueInspector, jobs: list[StoredJob]) -> int:
    return inspector.retry_dead(list(map(_as_first_attempt, jobs)))


def _as_first_attempt(dead: StoredJob) -> OutgoingJob:
    """Return the dead job with its attempts and expiry cleared, ready to be sent again."""
    message, body = dead.job, dead.body
    if message.id:
        events = (*(message.history or NO_HISTORY).events, Event("retried", now_ms()))
        # `started` tells the worker that the job may have a cursor and steps to resume from.
        fresh = AttemptHistory(started=True, events=events[-EVENTS_KEPT:])
        body = amend(body, history=fresh, expires=None, at=now_ms())
    route = Route.for_job(message.control or NO_CONTROL, dead.id)
    return OutgoingJob(dead.queue, dead.id, body, route)


def _delete(inspector: QueueInspector, jobs: list[StoredJob]) -> int:
    keep_for, records = current_app().settings.history, []
    for dead in jobs:
        endings = {0: Ending("deleted", replace(errors_of(dead)[-1], traceback=""))}
        bodies = [shorten(dead.job, 0, endings)] if dead.job.id else []  # the others aren't jobs
        records.append((dead.id, history.to_arguments(keep_for, "", bodies, [0], endings)))
    return inspector.delete_dead(records)
