"""What Python tells the scripts. Python decides; Lua only moves bytes as these say."""

from enum import IntEnum
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from redis_tasks.protocol.message import JobControl, Limiter, Successor

MAX_BATCH_JOBS = 500  # per script, so that Redis is never held for long
MAX_BATCH_BYTES = 8 * 1024 * 1024


def microseconds(seconds: float) -> int:
    return round(seconds * 1_000_000)


class Source(IntEnum):
    """Which jobs an exchange claims."""

    READY = 0
    SUSPECTS = 1
    UNLIMITED_FIRST = 2  # ready jobs, but those that have waited at a gate don't go ahead


class Route(Struct, omit_defaults=True):
    """Where a job goes; by default, to the back of `ready`. Read by lib/accept.lua and place.lua.

    Outbox rows store this, so it is part of the released format. Times are in microseconds.
    """

    id: str
    delay: int | None = None
    due: int | None = None
    expires: int | None = None  # from now
    front: bool = False
    ahead: bool = False  # by half a priority, with the other jobs that a gate has admitted
    quarantined: bool = field(default=False, name="suspect")
    once: bool = False  # ignore it if this id was sent with `once` before
    priority: int = 0
    limiter: Limiter | None = field(default=None, name="gate")
    track: bool = False
    ttl: int | None = None  # of a tracked job that may be merged, in milliseconds
    keep: bool = False  # its record holds the job too, for whoever asks what was sent
    unique: str | None = None  # merge it into the job that waits under this key...
    replace: bool = False  # ...which then takes this one's arguments and delay
    held: bool = False  # it waited for a commit, so its sender has handed out the id
    forwarded: bool = False  # it comes from `outgoing`, so a full Redis takes it too
    after: int = 0  # keep it until this many inputs have come
    early: bool = False  # the steps before it are yet to be sent: cancel it unless confirmed
    # Not a job but a message for the job `id`:
    input: int = 0  # the body is its input at this position, from 1
    readers: tuple[Successor, ...] = ()  # the body is its result, and an input of all of these
    cancel: bool = False
    confirm: bool = False

    @classmethod
    def under(cls, control: JobControl, job_id: str, **how: Any) -> "Route":
        track, ttl = bool(control.ttl), control.ttl if control.unique else None
        return cls(
            job_id, priority=control.priority, limiter=control.limiter, track=track, ttl=ttl, **how
        )


class OutgoingJob(Struct, gc=False):
    """A job on its way to Redis. If it is merged into a waiting job, `id` becomes that one's."""

    queue: str
    id: str
    body: bytes
    route: Route | None = None


class FollowUp(Struct):
    """A parcel that a job's end sets off."""

    queue: str
    route: Route
    body: str = ""
    keep_dedupe_marker: bool = field(
        default=False, name="lasting"
    )  # other jobs may send the same one much later

    def parcel(self) -> OutgoingJob:
        route = replace(self.route, forwarded=True)
        return OutgoingJob(self.queue, route.id, self.body.encode(), route)


class DeadLetter(Struct, omit_defaults=True):
    id: str
    kind: str
    error: str
    on_discard: tuple[str, ...] = ()  # messages to send if it is deleted, as JSON


class Completion(Struct, omit_defaults=True):
    """Read by lib/finish.lua. A message for another queue goes by way of `outgoing`, as JSON."""

    id: str
    status: str | None = None
    outcome: str | None = None
    ttl: int | None = None  # milliseconds
    unique: str | None = None
    here: list[FollowUp] = []
    elsewhere: list[str] = []
    shared: list[str] = []  # like `elsewhere`, for messages with `readers`
    superseded: bool = False  # a later call of the debounced task has started


class Permit(Struct, omit_defaults=True):
    id: str
    limiter: Limiter
    started: bool = False


class SettleOps(Struct, omit_defaults=True):
    """What to do with a job as it leaves a processing list. Read by lib/settle.lua."""

    place: Route | None = None
    dead_letter: DeadLetter | None = None
    completion: Completion | None = None
    permit: Permit | None = None


class StartNotice(Struct, omit_defaults=True):
    id: str
    unique: str | None = None
    track: bool = False
    debounced: bool = False


class StatsDelta(Struct):
    """Amounts to add to a hash of statistics, which lasts `ttl` seconds. See lib/tally.lua."""

    key: str
    ttl: int
    counts: dict[str, int]
    task: str = ""


class Piggyback(Struct, omit_defaults=True):
    """What rides along with an exchange. Read by lib/notes.lua."""

    begin: list[StartNotice] = []
    racing: bool = False  # other threads or processes may be starting jobs at the same moment
    started: list[Permit] = []
    check: list[str] = []  # which of these ids are cancelled?
    stats: list[StatsDelta] = []


class Settlement(Struct):
    """A step, and the job's new bytes if they have changed."""

    ops: SettleOps
    body: bytes = b""


ACK = Settlement(SettleOps())
