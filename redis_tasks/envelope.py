"""A job as it is stored: one JSON object. This is the released format; change it with care."""

import os
import time
from typing import Any

import msgspec
from msgspec import Raw, Struct

FORMAT_VERSION = 1
NO_META = Raw(b"{}")


class Error(Struct, omit_defaults=True):
    """Why one attempt failed. `at` is in milliseconds, like every time in a job."""

    type: str
    message: str
    at: int = 0
    traceback: str = ""


class Overrides(Struct, omit_defaults=True, frozen=True):
    """What `using()` changed for this job. A `timeout` of 0 means none."""

    retries: int | None = None
    timeout: float | None = None


class Past(Struct, omit_defaults=True, frozen=True):
    """What has happened to a job that a worker has held before."""

    attempt: int = 1
    started: bool = False
    crashes: int = 0  # processes that died while they held it
    kills: int = 0  # of those, the ones that ran nothing else
    refused: int | None = None  # when a worker first found that it couldn't run it
    errors: tuple[Error, ...] = ()


class Gate(Struct, omit_defaults=True, frozen=True):
    """Limits that jobs share: `most` at once, and `rate` starts in `window` milliseconds."""

    name: str
    most: int | None = None
    rate: int | None = None
    window: int | None = None


class Successor(Struct, frozen=True, array_like=True):
    """A later step of a workflow, which gets this job's result at `position`, from 1."""

    id: str
    position: int


class Alarm(Struct, frozen=True):
    """The job that reports a failure. All steps of a workflow share its id, so it is sent once."""

    task: str
    id: str


class Control(Struct, omit_defaults=True, frozen=True):
    """What any worker must do for the job, whether or not it knows the task."""

    priority: int = 0
    ttl: int | None = None  # track it, and keep the record for this many milliseconds
    unique: str | None = None
    gate: Gate | None = None
    successors: tuple[Successor, ...] = ()
    inputs: int = 0  # how many results of earlier steps it gets...
    gathers: bool = False  # ...as a list
    alarms: tuple[Alarm, ...] = ()
    is_alarm: bool = False


class Envelope(Struct, omit_defaults=True, frozen=True, gc=False):
    task: str
    args: Raw = Raw(b"{}")
    id: str = ""
    v: int = 0  # absent means 1
    at: int = 0  # when it became due, for the queue's latency
    meta: Raw = NO_META
    overrides: Overrides | None = None
    expires: int | None = None  # by Redis's clock; written as the job is stored
    past: Past | None = None
    control: Control | None = None


class _Preamble(Struct):
    """What every later version keeps, so that an older worker can put its jobs off."""

    v: int
    task: str = ""
    id: str = ""
    past: Past | None = None


class Unreadable(ValueError):
    """The bytes aren't a job."""


NO_PAST = Past()
NO_CONTROL = Control()
encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Envelope).decode


def decode(body: bytes) -> Envelope:
    try:
        return _decode(body)
    except (ValueError, RecursionError) as error:
        reason = str(error)
    try:
        newer = msgspec.json.decode(body, type=_Preamble)
        if newer.v > FORMAT_VERSION:
            return Envelope(newer.task, id=newer.id, v=newer.v, past=newer.past)
    except (ValueError, RecursionError):
        pass
    raise Unreadable(f"not a job: {reason}")


def amend(body: bytes, **changes: Any) -> bytes:
    """Set fields, or remove them with None. Fields that this version doesn't know stay."""
    fields = msgspec.json.decode(body, type=dict[str, Raw]) | changes
    return encode({name: value for name, value in fields.items() if value is not None})


def now_ms() -> int:
    return time.time_ns() // 1_000_000


_tokens: dict[int, list[str]] = {}  # by pid, so that a forked process never uses its parent's


def random_token() -> str:
    """80 unguessable bits, drawn in bulk because each draw is slow."""
    while True:
        try:
            return _tokens[os.getpid()].pop()
        except LookupError:
            _tokens.clear()
            _tokens[os.getpid()] = os.urandom(5000).hex(" ", 10).split()


def new_id(queue: str) -> str:
    """An id names its queue, so that the job can be found from the id alone."""
    return f"{queue}.{random_token()}"


def queue_of(job_id: str) -> str:
    return job_id.rpartition(".")[0]
