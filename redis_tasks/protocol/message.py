"""Defines a stored job, which is one JSON object. The format is released: change it with care."""

from os import getpid, urandom
from typing import Annotated, Any
from zlib import crc32

import msgspec
from msgspec import Meta, Raw, Struct, field

FORMAT_VERSION = 1  # the version that most jobs are sent with
NEWEST_VERSION = 2  # for a job that a worker of version 1 would misread
NO_META = Raw(b"{}")
NO_CELERY = Raw()
CELERY_REPORT = "redis_tasks.celery.report"  # this task tells Celery of an end that it has missed
NOTIFICATION = "redis_tasks.notify"  # a notification travels like a job of this task
TENANT, TRACE = "tenant", "trace"  # these are keys of `JobMessage.carried`

# These types bound the numbers that scripts compute with, since another program may write anything.
# A job with a number out of range is unreadable.
Time = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[int, Meta(ge=1, le=2**53)]
QueuedId = Annotated[str, Meta(pattern=r"^\w[\w.:/@+-]{0,63}\.[^.]+\Z")]


class Error(Struct, omit_defaults=True):
    """Why one attempt failed. `at` is in milliseconds, like every time in a job."""

    type: str
    message: str
    at: Time = 0
    traceback: str = ""


class Overrides(Struct, omit_defaults=True, frozen=True):
    """Options that the sender has fixed for this job. A `timeout` of 0 means none."""

    retries: int | None = None
    timeout: Annotated[float, Meta(ge=0)] | None = None
    rerun: bool = True  # the worker that sweeps the job may not know its task


class Event(Struct, omit_defaults=True, frozen=True):
    """How one run of a job ended, or what an operator did to the job. It is only for people."""

    kind: str
    at: Time
    attempt: Count = 1
    worker: str = ""
    seconds: float | None = None
    detail: str = ""


class AttemptHistory(Struct, omit_defaults=True, frozen=True):
    """What has happened to a job that a worker has held before."""

    attempt: Count = 1
    started: bool = False
    crashes: Count = 0  # how many processes died while they held the job
    kills: Count = 0  # how many of those processes ran no other job
    # This is when a worker first found that it couldn't run the job.
    first_deferred_at: Time | None = field(default=None, name="refused")
    errors: tuple[Error, ...] = ()
    group_size: Count | None = None  # how many jobs may share its process (execution/quarantine.py)
    faults: Count = 0  # crashes from within the process, forgiven because the job made progress
    progress: str = ""  # a digest of what the job had saved by the last crash
    events: tuple[Event, ...] = ()


class Limiter(Struct, omit_defaults=True, frozen=True):
    """Limits that jobs share: `concurrency` at once, and `rate` starts per `window` ms.

    Its jobs share a waitlist. They also need a permit from each part, which other waitlists share.
    """

    name: str
    concurrency: Positive | None = field(default=None, name="most")
    rate: Positive | None = None
    window: Positive | None = None
    ordered: bool = False  # a job keeps its permit until it has ended, and isn't dead
    fair: bool = False  # the waitlist takes turns with the other fair ones
    parts: tuple["Limiter", ...] = ()
    batch: Positive | None = None  # the jobs leave together, once there are this many
    linger: Count = 0  # or else once the first has waited for this many ms

    def __post_init__(self) -> None:
        if self.rate and not self.window:
            raise ValueError("a limiter with a rate needs a window")

    @property
    def has_rate(self) -> bool:
        return bool(self.rate) or any(part.rate for part in self.parts)

    @property
    def has_permits(self) -> bool:
        return bool(self.concurrency or self.rate or self.parts)


class Successor(Struct, frozen=True, array_like=True):
    """A later step of a workflow, which gets this job's result at `position`, from 1."""

    id: QueuedId
    position: Positive


class FailureCallback(Struct, frozen=True):
    """The job that reports a failure. All steps of a workflow share its id, so it is sent once."""

    task: str
    id: QueuedId


class WorkflowInfo(Struct, frozen=True, array_like=True):
    """Tells `admin` where to look for a workflow's steps, each of which has a copy."""

    id: str
    size: Count
    sent_at: Time
    queues: tuple[str, ...]


class JobControl(Struct, omit_defaults=True, frozen=True):
    """What any worker must do for the job, whether or not it knows the task."""

    priority: Annotated[int, Meta(ge=-100, le=100)] = 0
    ttl: Count | None = None  # if set, the job is tracked and its record lasts this many ms
    unique: str | None = None
    limiter: Limiter | None = field(default=None, name="gate")
    successors: tuple[Successor, ...] = ()
    inputs: Annotated[int, Meta(ge=0, le=10**8)] = 0  # how many earlier results the job gets
    gathers: bool = False  # the job gets those results as a list
    failure_callbacks: tuple[FailureCallback, ...] = field(default=(), name="alarms")
    # These steps get a `Failure` if the job fails, since their group has `allow_failures`.
    fallbacks: tuple[Successor, ...] = ()
    is_failure_callback: bool = field(default=False, name="is_alarm")
    workflow: WorkflowInfo | None = None
    schedule: str = ""  # the name of the schedule that sent the job


class JobMessage(Struct, omit_defaults=True, frozen=True, gc=False):
    """A job as it is stored in Redis."""

    task: str
    args: Raw = Raw(b"{}")
    id: str = ""
    v: int = 0  # the format version; absent means 1
    at: Time = 0  # when the job became due, for the queue's latency
    meta: Raw = NO_META
    overrides: Overrides | None = None
    carried: dict[str, Any] | None = None  # the sender's context: see app/propagation.py
    celery_id: str = ""  # the id under which Celery knows the job; its retries have the same
    celery: Raw = NO_CELERY  # Celery's message, without the arguments: see celery/message.py
    expires: Time | None = None  # by Redis's clock; written as the job is stored
    history: AttemptHistory | None = field(default=None, name="past")
    control: JobControl | None = None
    detached: Count = 0  # the size of its arguments, if they are stored beside it (detached.py)


class _Preamble(Struct):
    """The fields that every later version keeps, so that an older worker can defer the job."""

    v: int
    task: str = ""
    id: str = ""
    history: AttemptHistory | None = field(default=None, name="past")


class Unreadable(ValueError):
    """The bytes aren't a job."""


NO_HISTORY = AttemptHistory()
NO_CONTROL = JobControl()
_STORED_NAMES = dict(
    zip(JobMessage.__struct_fields__, JobMessage.__struct_encode_fields__, strict=True)
)
encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(JobMessage).decode


def decode(body: bytes) -> JobMessage:
    """Decode a job, or raise Unreadable. A newer version's job may have only its preamble."""
    try:
        if not body.isascii():
            body.decode()  # check the UTF-8, which msgspec doesn't do in fields that it skips
        return _decode(body)
    except UnicodeError as error:
        raise Unreadable(f"not a job: {error}") from None
    except (ValueError, RecursionError) as error:
        reason = str(error)
    try:
        newer = msgspec.json.decode(body, type=_Preamble)
        if newer.v > NEWEST_VERSION:
            return JobMessage(newer.task, id=newer.id, v=newer.v, history=newer.history)
    except (ValueError, RecursionError):
        pass
    raise Unreadable(f"not a job: {reason}")


def version_for(carried: dict[str, Any] | None) -> int:
    """Return the version of a job with this context. A job can do without its trace."""
    return NEWEST_VERSION if carried and len(carried) > (TRACE in carried) else FORMAT_VERSION


def amend(body: bytes, **changes: Any) -> bytes:
    """Return the body with these fields set, or removed if None. Unknown fields are kept."""
    fields = msgspec.json.decode(body, type=dict[str, Raw])
    fields |= {_STORED_NAMES[name]: value for name, value in changes.items()}
    return encode({name: value for name, value in fields.items() if value is not None})


_tokens: dict[int, list[str]] = {}  # by pid, so that a forked process never uses its parent's


def random_tokens(count: int) -> list[str]:
    """Return `count` tokens, each with 80 unguessable bits."""
    return urandom(10 * count).hex(" ", 10).split()


def random_token() -> str:
    """Return one token. Tokens are generated in bulk, because each `urandom` call is slow."""
    while True:
        try:
            return _tokens[getpid()].pop()
        except LookupError:
            _tokens.clear()
            _tokens[getpid()] = random_tokens(500)


def new_id(queue: str) -> str:
    """Return a new job id. It includes the queue, so the job can be found from the id alone."""
    return f"{queue}.{random_token()}"


def token_prefix(celery_id: str) -> str:
    """Return the first 8 digits of the token of any job with this `celery_id`."""
    return f"{crc32(celery_id.encode(errors='replace')):08x}"


def queue_of(job_id: str) -> str:
    return job_id.rpartition(".")[0]
