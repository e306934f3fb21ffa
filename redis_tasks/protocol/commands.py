"""The instructions that Python passes to the Lua scripts. Python decides, and Lua carries out."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple, Self

from msgspec import Struct, field
from msgspec.structs import replace

from redis_tasks.protocol.message import JobControl, Limiter, Successor

# One script call moves at most this much, so that it never holds Redis up for long.
MAX_BATCH_JOBS = 500
MAX_BATCH_BYTES = 8 * 1024 * 1024


# Sending


class Route(Struct, omit_defaults=True, frozen=True):
    """Tells Redis where to put a job. With no field set, the job goes to the back of `ready`.

    A route can also carry a command about a job that is in Redis already: see the class methods.
    lib/accept.lua and lib/place.lua read it. It is stored, so the JSON names must not change.
    Times are in microseconds.
    """

    id: str
    delay: int | None = None
    due: int | None = None
    expires: int | None = None  # counted from now
    front: bool = False
    ahead: bool = False  # the job goes half a priority up, like those that waited for a permit
    quarantined: bool = field(default=False, name="suspect")
    once: bool = False  # Redis ignores the job if its id was sent with `once` before
    first_try: tuple[str, int] | None = None  # Redis ignores the job if this send has arrived
    priority: int = 0
    limiter: Limiter | None = field(default=None, name="gate")
    track: bool = False  # Redis keeps a status record for the job
    ttl: int | None = None  # the record's lifetime in milliseconds, if the job may be merged
    keep: bool = False  # the status record also holds a copy of the job
    unique: str | None = None  # the job is merged into one that waits under this key
    replace: bool = False  # on a merge, the waiting job takes this one's arguments and delay
    keyed: bool = False  # the job is debounced by `key`, so its calls' arguments can differ
    age: int | None = None  # how long ago such a call was made, if it comes late from an outbox
    held: bool = False  # the job waited for a commit, so its id is already in the caller's hands
    forwarded: bool = False  # the job comes from `outgoing`, so even a full Redis must take it
    idempotency: tuple[str, int] | None = None  # the key's digest, and how many ms it holds
    waits: str | None = None  # the job is suspended, and a notification of this name wakes it
    notifies: tuple[str, str] | None = None  # the body is a notification: a job's id, and a name
    after: int = 0  # the job is a workflow step, and is blocked until it has this many inputs
    early: bool = False  # the steps before it aren't sent yet: Redis cancels it unless confirmed
    input: int = 0
    readers: tuple[Successor, ...] = ()
    cancel: bool = False
    confirm: bool = False
    releases: Limiter | None = None  # the dead job that had this ordered key has been deleted

    @property
    def merges(self) -> bool:
        """Whether Redis may answer with the id of an earlier job."""
        return bool(self.unique or self.idempotency)

    @classmethod
    def for_job(cls, control: JobControl, job_id: str, **fields: Any) -> Self:
        """Enqueue a job with the priority, limiter and tracking that `control` gives it."""
        track, ttl = bool(control.ttl), control.ttl if control.unique else None
        priority, limiter = control.priority, control.limiter
        return cls(job_id, priority=priority, limiter=limiter, track=track, ttl=ttl, **fields)

    @classmethod
    def for_input(cls, step: Successor) -> Self:
        """Give a blocked step one of its inputs. The body is the input."""
        return cls(step.id, input=step.position)

    @classmethod
    def for_shared_result(cls, job_id: str, steps: Iterable[Successor]) -> Self:
        """Store a job's result once, as an input of all these steps. The body is the result."""
        return cls(job_id, readers=tuple(steps))

    @classmethod
    def for_cancellation(cls, step_id: str) -> Self:
        """Cancel a step, if it is still blocked."""
        return cls(step_id, cancel=True)

    @classmethod
    def for_confirmation(cls, step_id: str) -> Self:
        """Confirm that the rest of an `early` step's workflow has been sent."""
        return cls(step_id, confirm=True)


class OutgoingJob(Struct, frozen=True, gc=False):
    """An encoded job on its way to Redis."""

    queue: str
    id: str
    envelope: bytes  # the whole job, unless it has `arguments`
    route: Route | None = None
    arguments: bytes = b""  # large ones are kept apart, which saves copying them: see detached.py

    @property
    def body(self) -> bytes:
        """The whole job."""
        if not self.arguments:
            return self.envelope
        return b'%b,"args":%b}' % (self.envelope[:-1], self.arguments)

    def rerouted(self, **changes: Any) -> "OutgoingJob":
        """Return a copy whose route has these changes."""
        return replace(self, route=replace(self.route or Route(self.id), **changes))


class FollowUp(Struct):
    """What the end of one job sends: an input, a cancellation or an `on_failure` job.

    It is stored in `outgoing` and with dead jobs, so the JSON names must not change.
    """

    queue: str
    route: Route
    body: str = ""
    # Other steps of the workflow may send the same follow-up much later.
    keep_dedupe_marker: bool = field(default=False, name="lasting")

    def to_outgoing(self) -> OutgoingJob:
        route = replace(self.route, forwarded=True)
        return OutgoingJob(self.queue, route.id, self.body.encode(), route)


class Tick(NamedTuple):
    """Asks for a schedule's last tick. With the other fields, it sends a job. tick.lua reads it."""

    name: str
    last: int | bytes = b""  # the job is sent only if this is still the last tick
    new: int | bytes = b""
    route: bytes = b""
    body: bytes = b""


# Settling


class DeadLetter(Struct, omit_defaults=True):
    """Keeps a job as dead. lib/dead.lua reads it."""

    id: str
    kind: str  # the task and the type of error, as JSON
    error: str
    on_discard: tuple[str, ...] = ()  # follow-ups to send if the dead job is deleted, as JSON


class Completion(Struct, omit_defaults=True):
    """Records how a job ended, and sends its follow-ups. lib/complete.lua reads it."""

    id: str
    status: str | None = None
    outcome: str | None = None  # the encoded result or error
    ttl: int | None = None  # milliseconds
    unique: str | None = None
    here: list[FollowUp] = []  # follow-ups for the job's own queue
    elsewhere: list[str] = []  # follow-ups for other queues, as JSON for `outgoing`
    shared: list[str] = []  # like `elsewhere`, for those that carry a shared result
    superseded: bool = False  # a later call of the debounced task has started
    detached: bool = False  # the job's arguments are stored beside it
    last_run: tuple[str, str] | None = None  # the job's schedule, and a `LastRun` as JSON


class Permit(Struct, omit_defaults=True):
    """One job's hold on a limiter. Only a job that has started counts towards a rate."""

    id: str
    limiter: Limiter
    started: bool = False
    keeps_place: bool = False  # the job may run again, so it keeps an ordered key


class Suspension(Struct):
    """Parks a job that sleeps or waits, for its route's delay or until it is notified."""

    field: str  # this field of the job's state tells its next run that the wait is over


class SettleOps(Struct, omit_defaults=True):
    """What Redis does with a job as it leaves a processing list. lib/settle.lua reads it."""

    place: Route | None = None  # where the job goes to run again
    suspension: Suspension | None = None  # it comes with `place`
    dead_letter: DeadLetter | None = None
    completion: Completion | None = None
    permit: Permit | None = None  # the permit to release
    left: tuple[str, str, str] | None = None  # id, task and fate, if the job's process is ending


class Settlement(Struct):
    """How a job leaves its processing list. `body` is empty unless the job's bytes change."""

    ops: SettleOps
    body: bytes = b""


ACK = Settlement(SettleOps())  # the job is simply removed


# Claiming


class Source(IntEnum):
    """Which jobs an exchange claims."""

    READY = 0
    QUARANTINE = 1
    UNLIMITED_FIRST = 2  # like READY, but jobs that have waited for a permit don't go ahead
    CANCELLED = 3  # only the jobs that a worker would merely end


class StartNotice(Struct, omit_defaults=True):
    """Tells Redis that a unique, debounced or tracked job is about to start."""

    id: str
    unique: str | None = None
    track: bool = False
    debounced: bool = False


class StatsDelta(Struct):
    """Amounts to add to a hash of statistics, which lasts `ttl` seconds."""

    key: str
    ttl: int
    counts: dict[str, int]
    task: str = ""


class Piggyback(Struct, omit_defaults=True):
    """Small requests that share the round trip of an exchange. lib/piggyback.lua reads it."""

    begin: list[StartNotice] = []
    racing: bool = False  # other threads or processes may be starting jobs at the same moment
    started: list[Permit] = []  # these jobs now count towards their rate limit
    check: list[str] = []  # the reply says which of these ids are cancelled
    stats: list[StatsDelta] = []
