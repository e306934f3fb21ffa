"""The rules that decide an attempt's outcome: whether the job is over, or when it runs again."""

import logging
import random

from msgspec.structs import replace

from redis_tasks.errors import (
    Cancelled,
    Interrupt,
    InvalidArguments,
    JobTimeout,
    Postpone,
    Requeue,
    Retry,
    Snooze,
    Suspend,
)
from redis_tasks.execution import advice, quarantine
from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.invoke import IncompatibleJob, drop_library_frames
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.execution.reporting import describe, log_job, new_error
from redis_tasks.protocol.message import NEWEST_VERSION, AttemptHistory, Error
from redis_tasks.tasks import results
from redis_tasks.utils import validators

MAX_BACKOFF = 3600
DEFER_LIMIT = 15 * 60  # seconds; about as long as a rolling deploy may take
_ERRORS_KEPT = 10


def after_return(attempt: Attempt) -> Outcome:
    """Return the outcome of an attempt whose task has returned."""
    job, control = attempt.job, attempt.control
    if attempt.is_waiting:
        reason = "the task went on after sleep() or wait_for() had told it to stop"
        return dead("ConfigurationError", f"{reason}. Let their exception pass")
    if not (control.ttl or control.successors):
        return Outcome(Kind.SUCCEEDED)
    limit = attempt.context.app.settings.max_payload
    try:
        result = results.write_result(attempt.result, limit, f"the result of {job.task}", job.task)
    except InvalidArguments as error:
        if control.ttl:
            return dead("InvalidResult", str(error))
        result = results.write_error("InvalidResult", str(error))  # it fails a step that reads it
    return Outcome(Kind.SUCCEEDED, result=result.decode())


def after_error(attempt: Attempt, error: BaseException) -> Outcome:
    """Return the outcome of an attempt that has raised this error, or was interrupted with it."""
    match error:
        case BaseExceptionGroup() if not error.split(Interrupt)[1]:  # as from a TaskGroup
            return after_error(attempt, error.exceptions[0])
        case Cancelled():
            return Outcome(Kind.CANCELLED)
        case IncompatibleJob():
            return deferred(attempt, "InvalidArguments", str(error))
        case Requeue() if not (attempt.may_rerun or attempt.is_lost):
            return interrupted("was stopping")
        case Requeue():
            reason = "handed back: its process is stopping"
            return Outcome(Kind.REQUEUED, history=_started(attempt), reason=reason)
        case Postpone():
            return Outcome(Kind.DEFERRED, delay=error.countdown, history=attempt.history)
        case Snooze():
            history = quarantine.cleared(_started(attempt))
            return Outcome(Kind.SNOOZED, delay=error.countdown, history=history)
        case Suspend():
            history = quarantine.cleared(_started(attempt))
            return Outcome(Kind.SUSPENDED, history=history, wait=error.args[0])
        case JobTimeout() if attempt.stall_suspects and attempt.may_rerun:
            reason = "will run again apart: it or a job beside it stalled its process"
            history = quarantine.after_stall(_started(attempt), attempt.stall_suspects)
            return Outcome(Kind.REQUEUED, history=history, reason=reason)
    return _failed(attempt, error)


def after_crash(attempt: Attempt, crash: quarantine.Crash, progress: str) -> Outcome:
    """Return the outcome of a job whose process died. `progress` is a digest of what it saved."""
    if attempt.may_have_started and not attempt.may_rerun:
        return interrupted(crash.cause)
    history, guilty = quarantine.after_crash(attempt.history, crash, progress)
    if guilty:
        count = max(history.crashes, history.faults)
        return dead(
            "Crash", f"{count} processes died while they held this job; the last {crash.cause}"
        )
    reason = f"will run again: its process {crash.cause}"
    # The job may be half done, so it counts as started and can no longer expire.
    history = replace(history, started=True)
    return Outcome(Kind.REQUEUED, history=history, reason=reason, crashed=True)


def interrupted(cause: str) -> Outcome:
    """Return the outcome of a job with `rerun=False` whose process has ended in this way."""
    reason = f"its process {cause}, and a job that may have started isn't run again (rerun=False)"
    return dead("Interrupted", reason)


def requeued(attempt: Attempt) -> Outcome:
    """Return the outcome that puts a job back at the front, as if it hadn't been claimed."""
    return Outcome(Kind.REQUEUED, history=attempt.history)


def deferred(attempt: Attempt, error_type: str, reason: str) -> Outcome:
    """Return the outcome of a job that this release can't run, though another release might.

    The job is tried again every few seconds, and is dead if that goes on for DEFER_LIMIT.
    """
    job, now = attempt.job, attempt.claimed_at
    first = attempt.history.first_deferred_at or now
    malformed = job.v <= NEWEST_VERSION and not bytes(job.args).startswith(b"{")
    if malformed or now - first >= DEFER_LIMIT * 1000:
        return dead(error_type, reason)
    return Outcome(
        Kind.DEFERRED,
        delay=random.uniform(2, 4),
        history=replace(attempt.history, first_deferred_at=first),
        reason=f"put off for a worker that can run it: {reason}",
    )


def dead(error_type: str, message: str) -> Outcome:
    return Outcome(Kind.DEAD, new_error(error_type, message))


def backoff(attempt: Attempt) -> float:
    """Return the seconds to wait before the job's next attempt."""
    base, number = attempt.options.backoff, attempt.history.attempt
    if callable(base):
        try:
            return validators.wait(base(number))
        except Exception as error:
            log_job(logging.ERROR, attempt, "has a backoff function that failed", error)
            base = 2.0
    doubled = base * 2.0 ** min(number - 1, 64) * random.uniform(1, 1.25)
    return min(doubled, max(base, MAX_BACKOFF))


def _failed(attempt: Attempt, error: BaseException) -> Outcome:
    if isinstance(error, JobTimeout) and attempt.timeout and not error.args:
        error.args = (f"the job ran for longer than its timeout of {attempt.timeout:g} s",)
    drop_library_frames(error)
    failure = describe(error)
    if remedy := advice.for_error(error, attempt.on_loop):
        # Only the first paragraph is kept, so that the remedy fits in the log line.
        problem = failure.message.partition("\n\n")[0].rstrip(".")
        failure.message = f"{problem}. {remedy}".removeprefix(". ")
    if isinstance(error, attempt.options.throws):
        return Outcome(Kind.EXPECTED_FAILURE, failure)
    if attempt.history.attempt > attempt.retries or not _is_retriable(attempt, error):
        return Outcome(Kind.DEAD, failure)
    countdown = error.countdown if isinstance(error, Retry) else None
    brief = Error(failure.type, failure.message[:200], failure.at)
    errors = (*attempt.history.errors, brief)[-_ERRORS_KEPT:]
    history = AttemptHistory(attempt.history.attempt + 1, started=True, errors=errors)
    return Outcome(
        Kind.RETRY, failure, backoff(attempt) if countdown is None else countdown, history
    )


def _is_retriable(attempt: Attempt, error: BaseException) -> bool:
    retry_on = attempt.options.retry_on or (Exception,)
    if Exception in retry_on:  # JobTimeout isn't an `Exception` only so that tasks can't swallow it
        retry_on = (*retry_on, JobTimeout)
    return isinstance(error, (Retry, *retry_on))


def _started(attempt: Attempt) -> AttemptHistory:
    return replace(attempt.history, started=True, first_deferred_at=None)
