"""Notes what happens to jobs: an event in a job that goes on, and a record of one that ends."""

from collections.abc import Sequence
from functools import partial
from math import ceil

from msgspec.structs import replace

from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.consumer import NOTHING_ENDED, Consumer
from redis_tasks.broker.history import to_arguments
from redis_tasks.execution.attempt import Attempt, AttemptContext
from redis_tasks.execution.outcome import PLAIN_SUCCESS, Kind, Outcome
from redis_tasks.execution.reporting import summary
from redis_tasks.protocol.history import Ending, shorten
from redis_tasks.protocol.message import AttemptHistory, Error, Event
from redis_tasks.utils.clock import now_ms

EVENTS_KEPT = 20
SUPERSEDED = Error("Superseded", "a later call of the debounced task has taken the job's place")

_STATES = {
    Kind.SUCCEEDED: "succeeded",
    Kind.EXPECTED_FAILURE: "failed",
    Kind.CANCELLED: "cancelled",
    Kind.SUPERSEDED: "cancelled",
}
_EVENTS = {Kind.DEAD: "dead", Kind.RETRY: "failed", Kind.SNOOZED: "snoozed"}
_FATES = _STATES | _EVENTS | {Kind.RETRY: "retried", Kind.SUSPENDED: "waiting"}


def consumer_for(context: AttemptContext, client: Client, lease: float) -> Consumer[Attempt]:
    """Return a consumer that records the jobs that end, in the step that acknowledges them."""
    keys, record = context.app.broker.keys(context.queue), partial(_record, context)
    return Consumer(client, keys, context.consumer, lease, Attempt, record)


def fate(outcome: Outcome) -> str:
    """Return what has become of a job, in a word or two."""
    return _FATES.get(outcome.kind, "requeued" if outcome.crashed else "handed back")


def with_event(attempt: Attempt, outcome: Outcome, history: AttemptHistory) -> AttemptHistory:
    """Return the history with an event for this outcome, if the job may have run."""
    kind, detail, error = _EVENTS.get(outcome.kind), "", outcome.error
    if error:
        detail = summary(error)
    elif outcome.wait:
        call = "wait_for" if outcome.wait.awaits else "sleep"
        kind, detail = "waited", f"at {call}({outcome.wait.field.partition(':')[2][:200]!r})"
    elif outcome.kind is Kind.REQUEUED and outcome.reason:
        kind = "crashed" if outcome.crashed else "handed back"
        detail = outcome.reason.partition(": ")[2]
    if not (kind and attempt.may_have_started):
        return history
    at, number = error.at if error else now_ms(), attempt.history.attempt
    seconds = round(attempt.elapsed, 6) if attempt.elapsed else None
    event = Event(kind, at, number, attempt.context.worker, seconds, detail)
    return replace(history, events=(*attempt.history.events, event)[-EVENTS_KEPT:])


def _record(context: AttemptContext, leaving: list[Attempt]) -> Sequence[int | bytes]:
    if not (keep_for := context.app.settings.history):
        return NOTHING_ENDED
    endings: dict[int, Ending] = {}
    if [a for a in leaving if a.outcome is not PLAIN_SUCCESS]:
        leaving = [a for a in leaving if a.outcome and a.outcome.kind in _STATES]
        endings = {at: ending for at, each in enumerate(leaving) if (ending := _ending(each))}
        bodies = [
            shorten(a.job, at, endings, a.arguments) if a.arguments else a.body
            for at, a in enumerate(leaving)
        ]
    else:
        bodies = [a.body for a in leaving]
    elapsed = [ceil(a.elapsed * 1e6) for a in leaving]
    return to_arguments(keep_for, context.worker, bodies, elapsed, endings)


def _ending(attempt: Attempt) -> Ending | None:
    outcome = attempt.outcome
    assert outcome
    progress = attempt.state.get("progress", b"") if attempt.state else b""
    if outcome.kind is Kind.SUCCEEDED and not progress:
        return None
    error = SUPERSEDED if outcome.kind is Kind.SUPERSEDED else outcome.error
    brief = error and replace(error, traceback="")
    return Ending(_STATES[outcome.kind], brief, progress.decode())
