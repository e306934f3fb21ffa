"""Builds Django's `TaskResult` from a job and its record in Redis."""

import json
from collections.abc import Mapping
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, TypeAlias

import msgspec
from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone
from django.utils.json import normalize_json
from msgspec import Struct

from redis_tasks import Cancelled, JobFailed, JobTimeout
from redis_tasks.protocol.message import NO_CONTROL, JobMessage, queue_of
from redis_tasks.tasks.results import read_args, read_result
from redis_tasks.tasks.signature import show

AnyTask: TypeAlias = "Task[..., Any]"
AnyResult: TypeAlias = "TaskResult[Any, Any]"

_META_KEY = "django.tasks"
_ERRORS_KEPT = 10
_OUR_ERRORS = {"Cancelled": Cancelled, "JobTimeout": JobTimeout}


class DjangoTaskMeta(Struct, omit_defaults=True):
    """Django's fields that a job lacks. They travel in `meta`; a job sent by name has none."""

    backend: str = ""
    enqueued_at: datetime | None = None
    run_after: datetime | None = None

    def as_meta(self) -> dict[str, Any]:
        given = msgspec.structs.asdict(self).items()
        return {_META_KEY: {name: str(value) for name, value in given if value}}


class History(Struct):
    """A job's attempts, which the worker keeps in its record."""

    workers: list[str] = []
    first_start: datetime | None = None
    last_start: datetime | None = None
    errors: list[tuple[str, str]] = []  # each error's class path and traceback
    explained: bool = False  # the last error is the one that ended the job

    @classmethod
    def read(cls, written: bytes | None) -> "History":
        return msgspec.json.decode(written, type=cls) if written else cls()

    def write(self) -> bytes:
        # The hook encodes the datetime subclass of a library that freezes time.
        return msgspec.json.encode(self, enc_hook=datetime.isoformat)

    def add_error(self, error_class: type, traceback: str) -> None:
        error = f"{error_class.__module__}.{error_class.__qualname__}", traceback
        self.errors = [*self.errors, error][-_ERRORS_KEPT:]


def as_json(value: Any) -> Any:
    """Return the value after a round trip through JSON, as Django requires of args and results."""
    return json.loads(json.dumps(normalize_json(value)))


def aware(moment: datetime) -> datetime:
    """Return an aware datetime, reading a naive one in Django's default time zone."""
    return (
        moment
        if timezone.is_aware(moment)
        else timezone.make_aware(moment, timezone.get_default_timezone())
    )


def from_record(task: AnyTask, job: JobMessage, record: Mapping[str, bytes]) -> AnyResult:
    """Return the `TaskResult` for a job's status record."""
    history = History.read(record.get("history"))
    if "outcome" not in record:
        running = record.get("status") == b"running" and history.workers
        status = TaskResultStatus.RUNNING if running else TaskResultStatus.READY
        return describe(task, job, status, history)
    ended = _moment(float(record["ended"]) / 1e6)
    # The end is by Redis's clock, and the start by the worker's.
    ended = max(ended, history.last_start or ended)
    try:
        if not record["outcome"]:  # the job was cancelled, and no worker has finalised it yet
            raise JobFailed("Cancelled", "the job was cancelled")
        value = read_result(record["outcome"])
    except JobFailed as failure:
        if not history.explained:  # the job never started, or its process was killed
            history.add_error(_OUR_ERRORS.get(failure.type, JobFailed), f"{failure}\n")
        return describe(task, job, TaskResultStatus.FAILED, history, ended)
    return describe(task, job, TaskResultStatus.SUCCESSFUL, history, ended, value)


def describe(
    task: AnyTask,
    job: JobMessage,
    status: TaskResultStatus = TaskResultStatus.READY,
    history: History | None = None,
    ended: datetime | None = None,
    value: Any = None,
) -> AnyResult:
    """Return the `TaskResult` of a job with this status."""
    history = history or History()
    meta = msgspec.convert(show(job.meta).get(_META_KEY, {}), DjangoTaskMeta)
    backend, given = meta.backend or task.backend, read_args(job.task, job.args)
    sent_as = _variant(
        task,
        backend=backend,
        queue_name=queue_of(job.id),
        priority=(job.control or NO_CONTROL).priority,
        run_after=meta.run_after,
    )
    result = TaskResult(
        task=sent_as,
        id=job.id,
        status=status,
        enqueued_at=meta.enqueued_at or (_moment(job.at / 1000) if job.at else None),
        started_at=history.first_start,
        last_attempted_at=history.last_start,
        finished_at=ended,
        args=given.get("args", []),
        kwargs=given.get("kwargs", {}),
        backend=backend,
        errors=[TaskError(exception_class_path=path, traceback=t) for path, t in history.errors],
        worker_ids=list(history.workers),
    )
    object.__setattr__(result, "_return_value", value)
    return result


def _variant(task: AnyTask, **changes: Any) -> AnyTask:
    """Return a changed copy of the task, without the validation that `using()` does.

    A job may outlive the settings that it was sent under.
    """
    variant = object.__new__(type(task))
    for field in fields(task):
        object.__setattr__(variant, field.name, changes.get(field.name, getattr(task, field.name)))
    return variant


def _moment(seconds: float) -> datetime:
    """Convert a timestamp to a datetime, which is naive if USE_TZ is off."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return (
        moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())
    )
