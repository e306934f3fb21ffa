"""How an attempt ended. Logs, statistics, hooks and the settlement all follow from this."""

from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from redis_tasks.protocol.message import NO_HISTORY, AttemptHistory, Error, Limiter


class Kind(Enum):
    # The job is over.
    SUCCEEDED = auto()
    EXPECTED_FAILURE = auto()  # it raised an exception that is listed in `throws`
    CANCELLED = auto()
    SUPERSEDED = auto()  # a later call of its debounced task has started
    DEAD = auto()  # it is kept until someone retries or deletes it
    # The job will be claimed again. Only RETRY spends one of its attempts.
    RETRY = auto()
    SNOOZED = auto()
    SUSPENDED = auto()  # it sleeps, or waits for a notification
    REQUEUED = auto()  # it goes back to the front of its queue, or to quarantine
    DEFERRED = auto()  # it can't start here or now, and waits for a moment
    LIMITED = auto()  # it was sent without its task's limiter, and must get a permit first


_UNFINISHED = {Kind.RETRY, Kind.SNOOZED, Kind.SUSPENDED, Kind.REQUEUED, Kind.DEFERRED, Kind.LIMITED}


class Wait(NamedTuple):
    """What a suspended job waits for: the time to pass, or a notification, or the first of both."""

    field: str  # the field of the job's state that records the wait
    seconds: float | None
    awaits: str | None


class Outcome(Struct, frozen=True, gc=False):
    kind: Kind
    error: Error | None = None  # for EXPECTED_FAILURE, DEAD and RETRY
    delay: float = 0.0  # for RETRY, SNOOZED and DEFERRED: the seconds until the job is due again
    history: AttemptHistory = NO_HISTORY  # what a job that will be claimed again has been through
    reason: str = ""  # for REQUEUED and DEFERRED: what to log, if anything
    result: str | None = None  # for SUCCEEDED: the encoded result, if anyone will read it
    limiter: Limiter | None = None  # for LIMITED
    wait: Wait | None = None  # for SUSPENDED
    crashed: bool = False  # for REQUEUED: the job's process has died

    @property
    def is_failure(self) -> bool:
        return self.error is not None

    @property
    def is_final(self) -> bool:
        """Whether the job is over, and won't be claimed again."""
        return self.kind not in _UNFINISHED


# Most jobs end so: they succeed, and leave nothing in Redis to record or to clean up.
PLAIN_SUCCESS = Outcome(Kind.SUCCEEDED)
