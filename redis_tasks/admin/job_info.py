"""Describes a stored job for an operator."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from redis_tasks.admin.filters import current_name, errors_of, headline, moment
from redis_tasks.broker.job_sets import Cursor, StoredJob
from redis_tasks.protocol.message import NO_CONTROL, NO_HISTORY, Error
from redis_tasks.tasks.handle import Progress
from redis_tasks.tasks.signature import show


@dataclass(frozen=True, slots=True)
class Event:
    """How one run of a job ended, or what an operator did to the job."""

    kind: str
    time: datetime
    attempt: int
    worker: str = ""
    seconds: float | None = None
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Waiting:
    """Why a job isn't running. `jobs` are the ids of those that it waits for."""

    kind: str
    reason: str
    jobs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class JobInfo:
    """A snapshot of one job."""

    id: str
    task: str
    queue: str
    state: str
    args: dict[str, Any] = field(default_factory=dict)
    attempt: int = 1
    time: datetime | None = None  # when it died or ended; or else `due`
    errors: tuple[Error, ...] = ()  # oldest first
    meta: dict[str, Any] = field(default_factory=dict)
    progress: Progress | None = None
    body: bytes = field(default=b"", repr=False)
    due: datetime | None = None  # when it became or becomes due
    worker: str = ""  # the host and pid of the worker that runs it, or ran it last
    seconds: float | None = None  # how long it has run there
    shortened: bool = False  # the history has cut its arguments short
    story: tuple[Event, ...] = ()  # oldest first
    workflow: str = ""
    successors: tuple[str, ...] = ()  # the ids of the steps that wait for it
    schedule: str = ""
    near: str = field(default="", repr=False)  # it tells `admin.job` where to look first
    # Only `admin.job` sets these, and the progress of a job that hasn't ended.
    waiting: Waiting | None = None
    has_result: bool = False
    result: Any = None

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


def describe(stored: StoredJob) -> JobInfo:
    job, ended, cursor = stored.job, stored.ended, stored.cursor
    due = moment(job.at * 1000) if job.at else None
    time = moment(cursor.score) if cursor.job_set.timed else due
    control, story = job.control or NO_CONTROL, _story(stored)
    last_run = next((event for event in reversed(story) if event.worker), None)
    return JobInfo(
        id=stored.id,
        task=current_name(job.task),
        queue=stored.queue,
        state=stored.state,
        args=show(job.args),
        attempt=(job.history or NO_HISTORY).attempt,
        time=time,
        errors=errors_of(stored),
        meta=show(job.meta) | ({"celery_id": job.celery_id} if job.celery_id else {}),
        progress=read_progress(ended.ending.progress) if ended else None,
        body=stored.body,
        due=time if cursor.job_set.name == "scheduled" else due,
        worker=last_run.worker if last_run else "",
        seconds=last_run.seconds if last_run else None,
        shortened=bool(ended and ended.ending.shortened),
        story=story,
        workflow=control.workflow.id if control.workflow else "",
        successors=tuple(step.id for step in control.successors),
        schedule=control.schedule,
        near=encode_cursor(cursor),
    )


def read_progress(written: bytes | str | None) -> Progress | None:
    return Progress(*msgspec.json.decode(written)) if written else None


def encode_cursor(cursor: Cursor) -> str:
    return urlsafe_b64encode(msgspec.json.encode(cursor)).decode().rstrip("=")


def decode_cursor(text: str) -> Cursor | None:
    with suppress(ValueError):
        cursor = msgspec.json.decode(urlsafe_b64decode(f"{text}=="), type=Cursor)
        if abs(cursor.score) < 2**53 and all(0 <= n < 2**53 for n in cursor.within or ()):
            return cursor
    return None


def _story(stored: StoredJob) -> tuple[Event, ...]:
    history, ended, errors = stored.job.history or NO_HISTORY, stored.ended, errors_of(stored)
    events = [
        Event(it.kind, moment(it.at * 1000), it.attempt, it.worker, it.seconds, it.detail)
        for it in history.events
    ]
    # A job that died unstarted has an error with no event, and so has a job of format 1.
    told = {it.at for it in history.events}
    for number, error in enumerate(history.errors, history.attempt - len(history.errors)):
        if error.at not in told:
            events.append(Event("failed", moment(error.at * 1000), number, detail=headline(error)))
    if stored.state in ("dead", "deleted") and errors and errors[-1].at not in told:
        time, detail = moment(errors[-1].at * 1000), headline(errors[-1])
        events.append(Event("dead", time, history.attempt, detail=detail))
    events.sort(key=lambda event: event.time)
    if ended:
        ending, ran = ended.ending, ended.microseconds / 1e6 or None
        detail = headline(ending.error) if ending.error and ending.state != "deleted" else ""
        worker = ended.worker if ran or ending.state == "succeeded" else ""
        time = moment(stored.cursor.score)
        events.append(Event(ending.state, time, history.attempt, worker, ran, detail))
    return tuple(events)
