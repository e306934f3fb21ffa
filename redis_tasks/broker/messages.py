"""What Python tells the scripts. Python decides; Lua only moves bytes as these say."""

from msgspec import Struct

MOST_JOBS = 500  # per script, so that Redis is never held for long
MOST_BYTES = 8 * 1024 * 1024


def microseconds(seconds: float) -> int:
    return round(seconds * 1_000_000)


class Route(Struct, omit_defaults=True):
    """Where a job goes; by default, to the back of `ready`. Read by lib/place.lua.

    Outbox rows store this, so it is part of the released format. Times are in microseconds.
    """

    id: str
    delay: int | None = None
    due: int | None = None
    expires: int | None = None  # from now
    front: bool = False
    suspect: bool = False
    once: bool = False  # ignore it if this id was sent with `once` before


class Parcel(Struct, gc=False):
    """A job on its way to Redis."""

    queue: str
    id: str
    body: bytes
    route: Route | None = None


class Grave(Struct):
    id: str
    kind: str
    error: str


class Step(Struct, omit_defaults=True):
    """What to do with a job as it leaves a processing list. Read by lib/settle.lua."""

    place: Route | None = None
    bury: Grave | None = None


class Verdict(Struct):
    """A step, and the job's new bytes if they have changed."""

    step: Step
    body: bytes = b""


DONE = Verdict(Step())
