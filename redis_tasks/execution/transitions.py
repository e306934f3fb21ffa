"""Turns an attempt's outcome into a settlement. These are all the ways out of a processing list."""

from collections.abc import Iterable
from typing import Any, assert_never

from msgspec.structs import replace

from redis_tasks.execution import classify, completion, quarantine
from redis_tasks.execution.attempt import UNDECODED, Attempt
from redis_tasks.execution.history import fate, with_event
from redis_tasks.execution.outcome import PLAIN_SUCCESS, Kind, Outcome, Wait
from redis_tasks.execution.reporting import describe, log_outcome, summary
from redis_tasks.protocol.commands import (
    ACK,
    Completion,
    DeadLetter,
    Permit,
    Route,
    Settlement,
    SettleOps,
    Suspension,
)
from redis_tasks.protocol.message import (
    NEWEST_VERSION,
    AttemptHistory,
    Error,
    amend,
    encode,
    new_id,
)
from redis_tasks.utils.clock import microseconds, now_ms


def settle(attempts: Iterable[Attempt]) -> None:
    """Give each attempt the settlement for its outcome. The next exchange sends it to Redis."""
    for attempt in attempts:
        if (outcome := attempt.outcome) is PLAIN_SUCCESS:
            attempt.settlement = ACK
            continue
        assert outcome is not None
        try:
            attempt.settlement = to_settlement(attempt, outcome)
        except Exception as error:
            settle_as_unreadable(attempt, error)


def settle_as(attempt: Attempt, outcome: Outcome) -> None:
    """Log and settle an outcome that was decided without running the job."""
    attempt.outcome = outcome
    log_outcome(attempt, outcome)
    settle([attempt])


def requeue(attempts: Iterable[Attempt]) -> None:
    """Settle jobs that haven't started so that they go back to the front of their queue."""
    for attempt in attempts:
        settle_as(attempt, classify.requeued(attempt))


def settle_as_unreadable(attempt: Attempt, error: Exception) -> None:
    """Keep a job that the library itself fails on as dead, so that it holds up no other job."""
    attempt.job, attempt.task = UNDECODED, None  # its bytes are kept as they are
    outcome = classify.dead("Unreadable", f"the worker can't handle it: {summary(describe(error))}")
    attempt.outcome, attempt.settlement = outcome, to_settlement(attempt, outcome)
    log_outcome(attempt, outcome, error)


def to_settlement(attempt: Attempt, outcome: Outcome) -> Settlement:
    """Return what Redis must do with the job. This changes nothing."""
    settlement = _settlement(attempt, outcome)
    if attempt.context.stopping and attempt.may_have_started and outcome.kind is not Kind.SUCCEEDED:
        left = attempt.job.id[:200], attempt.task_name[:200], fate(outcome)
        return replace(settlement, ops=replace(settlement.ops, left=left))
    return settlement


def _settlement(attempt: Attempt, outcome: Outcome) -> Settlement:
    if not outcome.is_final:
        history = with_event(attempt, outcome, outcome.history)
    match outcome.kind:
        case Kind.SUCCEEDED | Kind.EXPECTED_FAILURE | Kind.CANCELLED | Kind.SUPERSEDED:
            return _remove(attempt, completion.for_outcome(attempt, outcome))
        case Kind.DEAD:
            assert outcome.error
            history = with_event(attempt, outcome, attempt.history)
            done = completion.for_outcome(attempt, outcome)
            return _keep_as_dead(attempt, outcome.error, history, done)
        case Kind.RETRY | Kind.SNOOZED | Kind.DEFERRED:
            return _schedule(attempt, outcome.delay, history)
        case Kind.SUSPENDED:
            assert outcome.wait
            return _suspend(attempt, outcome.wait, history)
        case Kind.REQUEUED:
            return _return_to_front(attempt, history)
        case Kind.LIMITED:
            control = replace(attempt.control, limiter=outcome.limiter)
            route = Route.for_job(control, attempt.job.id, unique=control.unique)
            version = {"v": NEWEST_VERSION} if attempt.options.needs_version_2 else {}
            body = amend(attempt.body, control=control, **version)
            return Settlement(SettleOps(place=route), body)
    assert_never(outcome.kind)


def _remove(attempt: Attempt, done: Completion | None) -> Settlement:
    permit = _permit(attempt, is_over=True)
    return Settlement(SettleOps(completion=done, permit=permit)) if done or permit else ACK


def _keep_as_dead(
    attempt: Attempt, error: Error, history: AttemptHistory, done: Completion | None
) -> Settlement:
    if attempt.job is UNDECODED:
        job_id, body = new_id(attempt.queue), b""
    else:
        job_id, body = _rewrite(attempt, history)
    name = attempt.task.name if attempt.task else attempt.job.task[:200]
    kind = encode([name, error.type]).decode()
    letter = DeadLetter(job_id, kind, encode(error).decode(), completion.on_discard(attempt))
    return Settlement(SettleOps(dead_letter=letter, completion=done, permit=_permit(attempt)), body)


def _schedule(attempt: Attempt, delay: float, history: AttemptHistory) -> Settlement:
    job_id, body = _rewrite(attempt, history, at=now_ms() + round(delay * 1000))
    route = _route(attempt, job_id, history, delay=microseconds(delay))
    return Settlement(SettleOps(place=route, permit=_permit(attempt)), body)


def _suspend(attempt: Attempt, wait: Wait, history: AttemptHistory) -> Settlement:
    due = now_ms() + round((wait.seconds or 0) * 1000)
    job_id, body = _rewrite(attempt, history, at=due, v=NEWEST_VERSION)
    delay = None if wait.seconds is None else microseconds(wait.seconds)
    route = _route(attempt, job_id, history, delay=delay, waits=wait.awaits)
    return Settlement(SettleOps(route, Suspension(wait.field), permit=_permit(attempt)), body)


def _return_to_front(attempt: Attempt, history: AttemptHistory) -> Settlement:
    job_id, body = _rewrite(attempt, history)
    quarantined = quarantine.group_size(history) is not None
    route = _route(attempt, job_id, history, front=True, quarantined=quarantined)
    # A job that hasn't started keeps the permit that it has. A batch has to be gathered again.
    if route.limiter and not (attempt.may_have_started or route.limiter.batch):
        return Settlement(SettleOps(place=replace(route, ahead=True, limiter=None)), body)
    return Settlement(SettleOps(place=route, permit=_permit(attempt)), body)


def _rewrite(attempt: Attempt, history: AttemptHistory, **changes: Any) -> tuple[str, bytes]:
    """Return the job's id and its new bytes. The bytes are empty if nothing has changed."""
    job = attempt.job
    job_id = job.id or changes.setdefault("id", new_id(attempt.queue))
    # A job that may have run may have saved state. Having a history makes its end remove that.
    if history != attempt.history or (attempt.may_have_started and job.history is None):
        changes["history"] = history
    if history.started and job.expires:  # `expires` applies only to the first start
        changes["expires"] = None
    return job_id, amend(attempt.body, **changes) if changes else b""


def _route(attempt: Attempt, job_id: str, history: AttemptHistory, **fields: Any) -> Route:
    """Return the route back into the queue. Only a job that has never started still merges."""
    unique = None if history.started or attempt.may_have_started else attempt.control.unique
    return Route.for_job(attempt.control, job_id, unique=unique, **fields)


def _permit(attempt: Attempt, is_over: bool = False) -> Permit | None:
    if not ((limiter := attempt.control.limiter) and limiter.has_permits):
        return None
    return Permit(
        attempt.job.id, limiter, attempt.may_have_started, limiter.ordered and not is_over
    )
