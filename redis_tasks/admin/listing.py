"""Reads jobs: all the jobs in a state, one page of them, or a single job."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import product, takewhile
from typing import Any, Unpack

import msgspec

from redis_tasks.admin.filters import (
    Filters,
    JobFilter,
    current_name,
    errors_of,
    headline,
    in_turn,
    moment,
)
from redis_tasks.admin.overview import inspectors, queue_named
from redis_tasks.broker.inspector import Cursor, QueueInspector, StoredJob
from redis_tasks.errors import ConfigurationError, NotTracked
from redis_tasks.protocol.commands import MAX_BATCH_BYTES
from redis_tasks.protocol.message import NO_HISTORY, Error, queue_of, token_prefix
from redis_tasks.tasks.handle import Job, Progress, Status, get_job
from redis_tasks.tasks.signature import show
from redis_tasks.utils import validators

STATES = ("ready", "scheduled", "running", "dead")
_STATE_OF_STATUS = {"queued": "ready", "failed": "dead"}
LOOK_AHEAD = 2000  # the most jobs that one page, or one search of a list, looks at


@dataclass(frozen=True, slots=True)
class JobInfo:
    """A snapshot of one job."""

    id: str
    task: str
    queue: str
    state: str
    args: dict[str, Any] = field(default_factory=dict)
    attempt: int = 1
    time: datetime | None = None  # when it became or becomes due; for a dead job, when it died
    errors: tuple[Error, ...] = ()  # oldest first
    meta: dict[str, Any] = field(default_factory=dict)
    progress: Progress | None = None
    body: bytes = field(default=b"", repr=False)

    @property
    def error(self) -> str | None:
        """The last error, as "Type: message"."""
        return headline(self.errors[-1]) if self.errors else None

    @property
    def traceback(self) -> str:
        return self.errors[-1].traceback if self.errors else ""

    @property
    def earlier_errors(self) -> tuple[Error, ...]:
        return self.errors[:-1]


@dataclass(frozen=True, slots=True)
class Page:
    """One page of a listing of jobs."""

    jobs: list[JobInfo]
    next: str | None  # pass it as `after` to get the next page; None on the last page


def jobs(state: str, **filters: Unpack[Filters]) -> Iterator[JobInfo]:
    """Yield the matching jobs in `state`, reading them lazily.

    Ready jobs come in running order, scheduled jobs soonest first, and dead jobs newest first.
    """
    state, wanted = _validate(state, filters)
    return (describe(stored, state) for stored in wanted.walk(state) if wanted.matches(stored))


def page(
    state: str, *, after: str | None = "", limit: int = 50, **filters: Unpack[Filters]
) -> Page:
    """Return one page of `jobs()`, reading a bounded number of jobs.

    If few jobs match, a page may be short or empty and still have a `next`.
    """
    state, wanted = _validate(state, filters)
    try:
        limit = validators.integer(1)(limit)
    except ValueError as error:
        raise ConfigurationError(f"limit: {error}") from None
    found: list[JobInfo] = []
    last = None
    for stored, too_far in _with_read_limit(
        wanted.walk(state, _decode_cursor(after) if after else None)
    ):
        taken = wanted.matches(stored)
        if too_far or (taken and len(found) == limit):
            return Page(found, urlsafe_b64encode(msgspec.json.encode(last)).decode().rstrip("="))
        if taken:
            found.append(describe(stored, state))
        last = stored.cursor
    return Page(found, None)


def job(id: str, *, queue: str | None = None) -> JobInfo | None:
    """Return the job, or None if it has ended or is more than `LOOK_AHEAD` back in its queue.

    A tracked job is returned even if it can't be found, with only its state and progress.
    """
    job_id, candidates = locate(id, queue)
    found = next(filter(None, (_search(inspector, job_id) for inspector in candidates)), None)
    with suppress(NotTracked):
        tracked = get_job(job_id)
        found = found or JobInfo(job_id, "", queue_of(job_id), _state_of(tracked))
        progress = tracked.progress()
        return replace(found, progress=None if progress == Progress() else progress)
    return found


def locate(job_id: str, queue: str | None) -> tuple[str, list[QueueInspector]]:
    """Return the id as it is stored, and the inspectors of the queues to search.

    An id from Celery, or from a sender in another language, names no queue, so it may be in any.
    """
    try:
        job_id = get_job(job_id).id
    except NotTracked:
        job_id, candidates = job_id.strip(), inspectors(queue)
        found = (_from_celery(inspector, job_id) for inspector in candidates if job_id)
        stored = next(filter(None, found), None)
        return (stored.id, inspectors(stored.queue)) if stored else (job_id, candidates)
    own_queue, _, token = job_id.rpartition(".")
    own_queue = queue_named(own_queue)
    return f"{own_queue}.{token}", inspectors(queue or own_queue)


def describe(stored: StoredJob, state: str) -> JobInfo:
    job = stored.job
    time = stored.cursor.score if stored.cursor.job_set.timed else job.at * 1000
    return JobInfo(
        id=stored.id,
        task=current_name(job.task),
        queue=stored.queue,
        state=state,
        args=show(job.args),
        attempt=(job.history or NO_HISTORY).attempt,
        time=moment(time) if time else None,
        errors=errors_of(stored),
        meta=show(job.meta) | ({"celery_id": job.celery_id} if job.celery_id else {}),
        body=stored.body,
    )


def _validate(state: str, filters: Filters) -> tuple[str, JobFilter]:
    clean, wanted = state.strip().lower(), JobFilter.of(filters)
    if (clean := _STATE_OF_STATUS.get(clean, clean)) not in STATES:
        raise ConfigurationError(f"the state must be one of {', '.join(STATES)}, not {state!r}")
    if wanted.until is not None and clean != "dead":
        raise ConfigurationError("before: only dead jobs can be selected by time")
    return clean, wanted


def _decode_cursor(text: str) -> Cursor:
    with suppress(ValueError):
        cursor = msgspec.json.decode(urlsafe_b64decode(f"{text}=="), type=Cursor)
        if abs(cursor.score) < 2**53:
            return cursor
    raise ConfigurationError(f"after: {text!r:.80} isn't the `next` of a page")


def _with_read_limit(walk: Iterable[StoredJob]) -> Iterator[tuple[StoredJob, bool]]:
    """Yield each job, and whether the read limit had been reached before it."""
    size = 0
    for number, stored in enumerate(walk):
        yield stored, number >= LOOK_AHEAD or size >= MAX_BATCH_BYTES
        size += stored.size


def _search(inspector: QueueInspector, job_id: str) -> JobInfo | None:
    for job_set in (inspector.dead(), inspector.scheduled(), inspector.blocked()):
        if indexed := inspector.find(job_set, job_id):
            return describe(indexed, "dead" if indexed.error else "scheduled")
    # Search ready jobs before running ones, so that a job that starts meanwhile isn't missed.
    for state, job_sets in (("ready", inspector.ready()), ("running", inspector.running())):
        for stored, too_far in _with_read_limit(in_turn(job_sets)):
            if stored.id == job_id != "":
                return describe(stored, "cancelled" if stored.cancelled else state)
            if too_far:
                break
    return None


def _from_celery(inspector: QueueInspector, celery_id: str) -> StoredJob | None:
    """Return the job that Celery knows by this id. A live one comes before a dead one."""
    spellings = dict.fromkeys((celery_id, celery_id.lower()))
    for job_sets in (inspector.ready(), inspector.running()):
        near = takewhile(lambda pair: not pair[1], _with_read_limit(in_turn(job_sets)))
        if found := next((each for each, _ in near if each.job.celery_id in spellings), None):
            return found
    for job_set, spelling in product((inspector.scheduled(), inspector.dead()), spellings):
        for job_id in inspector.ids_with_prefix(job_set, token_prefix(spelling)):
            if (found := inspector.find(job_set, job_id)) and found.job.celery_id == spelling:
                return found
    return None


def _state_of(tracked: Job[Any]) -> str:
    status = tracked.status()
    return "ready" if status is Status.QUEUED else status.value
