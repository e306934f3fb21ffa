"""Filters jobs, and iterates over them across any number of queues."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from heapq import merge
from typing import TypedDict

import msgspec

from redis_tasks.admin.overview import inspectors
from redis_tasks.app.application import current_app
from redis_tasks.broker.inspector import FIRST_PAGE, Cursor, JobSet, QueueInspector, StoredJob
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.message import NO_HISTORY, Error
from redis_tasks.tasks.registry import registry
from redis_tasks.utils import validators

_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_TIME = 10**17  # microseconds; a sender in another language may write anything
_MICROSECOND = timedelta(microseconds=1)
_decode_error = msgspec.json.Decoder(Error).decode


class Filters(TypedDict, total=False):
    """The filters that the admin functions accept. None or "" matches every job."""

    queue: str | None
    task: str | None
    error: str | None  # a part of "Type: message", in any letter case
    error_type: str | None
    before: datetime | None  # only jobs that had died by then


@dataclass(frozen=True, slots=True)
class JobFilter:
    """The validated form of `Filters`. `until` is `before`, in microseconds."""

    queue: str
    task: str
    error: str
    error_type: str
    until: int | None

    @classmethod
    def of(cls, filters: Filters) -> "JobFilter":
        if unknown := filters.keys() - Filters.__annotations__.keys():
            raise TypeError(f"there is no filter {min(unknown)!r}")
        before = filters.get("before")
        if before and before.utcoffset() is None:
            raise ConfigurationError("before: expected a datetime with a time zone")
        return cls(
            filters.get("queue") or "",
            _clean_filter(filters.get("task"), "task"),
            _clean_filter(filters.get("error"), "error").lower(),
            _clean_filter(filters.get("error_type"), "error_type"),
            score_of(before) if before else None,
        )

    def matches(self, stored: StoredJob) -> bool:
        """Return whether the job matches the filter. A cancelled job never does."""
        if stored.cancelled or not self._matches_task(stored.job.task):
            return False
        if self.until is not None and stored.cursor.score > self.until:
            return False
        if not (self.error or self.error_type):
            return True
        return any(
            self.error_type in ("", last.type) and self.error in headline(last).lower()
            for last in errors_of(stored)[-1:]
        )

    def kinds(self, inspector: QueueInspector) -> list[str]:
        """Return the queue's kinds of failure that match the filter's task and error type."""
        named = ((kind, *msgspec.json.decode(kind)) for kind in set(inspector.failure_kinds()))
        return [
            kind
            for kind, task, error_type in named
            if self._matches_task(task) and self.error_type in ("", error_type)
        ]

    def dead_job_sets(self) -> list[JobSet]:
        """Return the smallest indexed sets of dead jobs that hold every match."""
        if self.task or self.error_type:
            return [i.dead(kind) for i in inspectors(self.queue) for kind in self.kinds(i)]
        return [inspector.dead() for inspector in inspectors(self.queue)]

    def walk(self, state: str, after: Cursor | None = None) -> Iterator[StoredJob]:
        """Yield the jobs in `state` that may match. The caller checks each one with `takes`.

        Jobs that don't match are yielded too, so that the caller can limit how many are read.
        """
        if state == "dead":
            job_sets = self.dead_job_sets()
            if self.until is not None and after is None:
                after = Cursor(JobSet("", 0, ""), self.until)
            yield from by_time(job_sets, after, down=True)
            return
        queues = inspectors(self.queue)
        if state == "scheduled":
            if after is None or after.job_set.timed:
                yield from by_time([inspector.scheduled() for inspector in queues], after)
                after = None
            yield from in_turn((inspector.blocked() for inspector in queues), after)
        else:
            job_sets_of = QueueInspector.ready if state == "ready" else QueueInspector.running
            yield from in_turn((job_set for i in queues for job_set in job_sets_of(i)), after)

    def _matches_task(self, name: str) -> bool:
        return not self.task or current_name(self.task) == current_name(name)


def by_time(
    job_sets: list[JobSet], after: Cursor | None, down: bool = False
) -> Iterator[StoredJob]:
    """Yield the jobs of several sorted sets in time order. Ties come in job set order."""
    step, size = -1 if down else 1, max(2, FIRST_PAGE // max(len(job_sets), 1))

    def read(job_set: JobSet) -> Iterator[StoredJob]:
        start = after
        if after and job_set != after.job_set:
            start = Cursor(job_set, after.score + step * (job_set < after.job_set))
        return current_app().broker.inspector(job_set.queue).read(job_set, start, down, size)

    return iter(merge(*map(read, sorted(job_sets)), key=lambda stored: step * stored.cursor.score))


def in_turn(job_sets: Iterable[JobSet], after: Cursor | None = None) -> Iterator[StoredJob]:
    """Yield the jobs of one job set after another, resuming after the cursor."""
    for job_set in job_sets:
        if after is None or job_set >= after.job_set:
            start = after if after and job_set == after.job_set else None
            yield from current_app().broker.inspector(job_set.queue).read(job_set, start)


def errors_of(stored: StoredJob) -> tuple[Error, ...]:
    """Return the job's errors, oldest first, including the one that made it dead."""
    earlier = (stored.job.history or NO_HISTORY).errors
    return (*earlier, _decode_error(stored.error)) if stored.error else earlier


def headline(error: Error) -> str:
    return f"{error.type}: {error.message}".removesuffix(": ")


def current_name(task: str) -> str:
    """Return the task's current name. A job may have been sent under an alias."""
    return registry[task].name if task in registry else task


def moment(microseconds: int) -> datetime:
    """Convert microseconds since 1970 to a datetime, clamping values that are out of range."""
    return _EPOCH + max(0, min(microseconds, _MAX_TIME)) * _MICROSECOND


def score_of(time: datetime) -> int:
    """Convert a datetime to a sorted set's score, which is microseconds since 1970."""
    return (time - _EPOCH) // _MICROSECOND


def _clean_filter(text: str | None, name: str) -> str:
    # Reject blank text. If it counted as no filter, `delete` would match every job.
    if text and not text.strip():
        raise ConfigurationError(f"{name}: expected some text, got {validators.shown(text)}")
    return (text or "").strip()
