"""The sender's handle on a job."""

import re
import threading
import time
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from redis_tasks.app.application import current_app
from redis_tasks.config.options import Duration
from redis_tasks.errors import BrokerUnavailable, JobFailed, NotTracked
from redis_tasks.protocol.message import queue_of
from redis_tasks.protocol.transport import JobRecord
from redis_tasks.tasks.notifications import send_notification
from redis_tasks.tasks.results import read_result
from redis_tasks.utils import validators

R_co = TypeVar("R_co", covariant=True)

_ID = re.compile(r"\w[\w.:/@+-]{0,63}\.[0-9a-f]{20}")
_MAX_POLL_INTERVAL = 5.0  # poll this often, in case the notice of the job's end is lost


class Status(StrEnum):
    """The state of a tracked job."""

    QUEUED = "queued"
    SCHEDULED = "scheduled"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Progress(NamedTuple):
    """The progress that a job last reported."""

    done: float = 0
    total: float | None = None
    message: str = ""


class Job(Generic[R_co]):
    """A handle on a job that was sent. Status, progress and result need a tracked job."""

    __slots__ = ("_tracked", "id")

    def __init__(self, id: str, tracked: bool | None = None) -> None:
        self.id = id
        self._tracked = tracked

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def cancel(self) -> bool:
        """Cancel the job, in any state. Return False if it is known to have ended."""
        return current_app().transport.cancel(self.id)

    def notify(self, name: str, value: Any = None) -> None:
        """Wake the job's `wait_for(name)`. If the job isn't waiting yet, the value is kept."""
        send_notification(self.id, name, value)

    async def anotify(self, name: str, value: Any = None) -> None:
        await current_app().framework.offload(partial(self.notify, name, value))

    def status(self) -> Status:
        return Status(self._record().status)

    def progress(self) -> Progress:
        written = self._record().progress
        return Progress(*msgspec.json.decode(written)) if written else Progress()

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the job and return its value, or raise JobFailed or TimeoutError."""
        deadline, ended = _deadline(timeout), threading.Event()
        record = self._record()
        if record.outcome is None:
            with current_app().transport.watch(record.id, ended.set):
                while (record := self._watch(record)).outcome is None:
                    ended.wait(self._poll_interval(record, deadline))
                    ended.clear()
        return self._value(record)

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        """Wait like `result`, without blocking the event loop."""
        import asyncio

        deadline, ended = _deadline(timeout), asyncio.Event()
        offload = current_app().framework.offload
        notify = partial(asyncio.get_running_loop().call_soon_threadsafe, ended.set)
        record = await offload(self._record)
        if record.outcome is None:
            with current_app().transport.watch(record.id, notify):
                while (record := await offload(partial(self._watch, record))).outcome is None:
                    interval = self._poll_interval(record, deadline)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(ended.wait(), interval)
                    ended.clear()
        return self._value(record)

    def _record(self, watched: bool = False) -> JobRecord:
        """Return the job's status record, or raise NotTracked with the likely reason."""
        app = current_app()
        if self._tracked is False:
            reason = "isn't tracked. Give its task, or using(), a result_ttl"
        elif record := app.transport.store(queue_of(self.id)).get_status(self.id, watched):
            return record
        elif app.transactions.pending(self.id):
            reason = "is sent only when this transaction commits. Ask after the commit"
        else:
            reason = (
                "is unknown: it isn't tracked (it has no result_ttl), it was forgotten after its "
                "result_ttl, the transaction that sends it hasn't committed, or it is in an outbox"
            )
        raise NotTracked(f"job {self.id} {reason}.")

    def _watch(self, last: JobRecord) -> JobRecord:
        """Read the record again, or return `last` during an outage, which the job will outlast."""
        try:
            return self._record(watched=True)
        except BrokerUnavailable:
            return last

    def _poll_interval(self, record: JobRecord, deadline: float) -> float:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"job {self.id} is still {record.status}")
        return min(left, _MAX_POLL_INTERVAL)

    def _value(self, record: JobRecord) -> R_co:
        if not record.outcome:  # the job was cancelled, and no worker has finalised it yet
            raise JobFailed("Cancelled", "the job was cancelled")
        value: R_co = read_result(record.outcome)
        return value


def get_job(id: str) -> Job[Any]:
    """Return a handle on the job with this id. This reads nothing from Redis."""
    queue, _, token = str(id).strip().rpartition(".")
    if not _ID.fullmatch(clean := f"{queue}.{token.lower()}"):
        raise NotTracked(f"{id!r:.120} isn't a job's id, which looks like default.{'0' * 20}.")
    return Job(clean)


def _deadline(timeout: Duration | None) -> float:
    return float("inf") if timeout is None else time.monotonic() + validators.wait(timeout)
