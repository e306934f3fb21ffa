"""Decides which jobs match an operator's filters."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypedDict

import msgspec

from redis_tasks.admin.search import is_found, words_in
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.broker.job_sets import StoredJob, Words
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.message import NO_HISTORY, Error
from redis_tasks.tasks.registry import registry
from redis_tasks.utils import validators

_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_TIME = 10**17  # microseconds; a sender in another language may write anything
_MAX_TEXT = 1000
_MICROSECOND = timedelta(microseconds=1)
_decode_error = msgspec.json.Decoder(Error).decode


class Filters(TypedDict, total=False):
    """The filters that the admin functions accept. None or "" matches every job."""

    queue: str | None
    task: str | None
    error: str | None  # a part of "Type: message", in any letter case
    error_type: str | None
    search: str | None  # a part of the id, the task, the arguments or an error, in any letter case
    before: datetime | None  # only jobs that had died by then


@dataclass(frozen=True, slots=True)
class JobFilter:
    """The validated form of `Filters`. `until` is `before`, in microseconds."""

    queue: str
    task: str
    error: str
    error_type: str
    search: str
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
            _clean_filter(filters.get("search"), "search").lower(),
            score_of(before) if before else None,
        )

    @property
    def words(self) -> Words:
        """Words that are in the stored form of every match."""
        return words_in(f"{self.search} {self.error}")

    def matches(self, stored: StoredJob) -> bool:
        if not stored.state or not self._matches_task(stored.job.task):
            return False
        if self.until is not None and stored.cursor.score > self.until:
            return False
        if self.search and not is_found(self.search, stored, errors_of(stored)):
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

    def _matches_task(self, name: str) -> bool:
        return not self.task or current_name(self.task) == current_name(name)


def errors_of(stored: StoredJob) -> tuple[Error, ...]:
    """Return the job's errors, oldest first, including the one that ended it."""
    earlier = (stored.job.history or NO_HISTORY).errors
    last = (
        _decode_error(stored.error) if stored.error else stored.ended and stored.ended.ending.error
    )
    return (*earlier, last) if last else earlier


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
    clean = "" if text is None else str(text).strip()
    # Reject blank text. If it counted as no filter, `delete` would match every job.
    if text and not clean:
        raise ConfigurationError(f"{name}: expected some text, got {validators.shown(text)}")
    if len(clean) > _MAX_TEXT:
        raise ConfigurationError(f"{name}: expected at most {_MAX_TEXT:,} characters")
    return clean
