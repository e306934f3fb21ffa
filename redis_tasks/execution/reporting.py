"""Describes an attempt's errors for storage, and writes the log lines about a job."""

import logging
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from redis_tasks.errors import Retry
from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.protocol.message import Error
from redis_tasks.utils.clock import now_ms
from redis_tasks.utils.log import log, one_line

Watcher = Callable[[Attempt], AbstractContextManager[None]]
REPORTED = "_reported"  # a log record has this attribute if the monitor has dealt with its job


class Monitor(Protocol):
    """An error tracker that follows jobs. None of its methods raises."""

    def start(self) -> None:
        """Report dead jobs from now on. Each process of a worker calls this after its start-up."""

    def watcher(self) -> Watcher | None:
        """Return what to wrap jobs in, based on the caller's context, or None if it is off."""

    def report_dead(self, attempt: Attempt, error: Error, cause: BaseException | None) -> bool:
        """Deal with a dead job. Return False if its log record should count as the report."""


monitor: Monitor | None = None  # sentry.py sets it


def describe(error: BaseException) -> Error:
    """Return the exception as it is stored. This works even if printing the exception fails."""
    try:
        message = str(error)
    except BaseException:
        message = "(the exception can't be printed)"
    try:
        lines = traceback.format_exception(error, limit=-40)
    except BaseException:
        lines = traceback.format_tb(error.__traceback__, limit=-40)
    trace = "".join(line if len(line) < 500 else f"{line[:500]}…\n" for line in lines)
    return new_error(type(error).__name__, message, trace[-6000:])


def new_error(kind: str, message: str, trace: str = "") -> Error:
    """Return an error that is short enough to store, and is valid UTF-8."""
    message = message if len(message) <= 1000 else f"{message[:1000]}…"
    kind, message, trace = (t.encode(errors="replace").decode() for t in (kind, message, trace))
    return Error(kind[:100], message, now_ms(), trace)


def summary(error: Error) -> str:
    return f"{error.type}: {error.message[:200]}" if error.message else error.type


def log_outcome(attempt: Attempt, outcome: Outcome, cause: BaseException | None = None) -> None:
    """Log any outcome but a success. A worker logs successes in batches."""
    error = outcome.error
    match outcome.kind:
        case Kind.CANCELLED:
            log_job(logging.INFO, attempt, "cancelled")
        case Kind.SUPERSEDED:
            what = "skipped: a later call of this debounced task has started"
            log_job(logging.INFO, attempt, what)
        case Kind.SNOOZED:
            log_job(logging.INFO, attempt, f"snoozed for {outcome.delay:g} s")
        case Kind.SUSPENDED if outcome.wait:
            log_job(logging.INFO, attempt, f"suspended at {outcome.wait.field[:200]}")
        case Kind.EXPECTED_FAILURE if error:
            log_job(logging.INFO, attempt, f"failed as expected with {error.type}")
        case Kind.RETRY if error:
            what = (
                f"attempt {attempt.history.attempt} of {attempt.retries + 1} failed, "
                f"retrying in {outcome.delay:.1f} s: {summary(error)}"
            )
            log_job(logging.WARNING, attempt, what, None if isinstance(cause, Retry) else cause)
        case Kind.DEAD if error:
            reported = monitor is not None and monitor.report_dead(attempt, error, cause)
            what = f"failed and is kept as dead: {summary(error)}"
            log_job(logging.ERROR, attempt, what, cause, reported)
        case Kind.REQUEUED if outcome.reason:
            log_job(logging.WARNING, attempt, outcome.reason)
        case Kind.DEFERRED if outcome.reason:
            repeated = attempt.history.first_deferred_at
            log_job(logging.DEBUG if repeated else logging.WARNING, attempt, outcome.reason)


def log_job(
    level: int,
    attempt: Attempt,
    what: str,
    error: BaseException | None = None,
    reported: bool = False,
) -> None:
    """Log a line that begins with the job's task and id. Arguments are never logged."""
    if log.isEnabledFor(level):
        name = attempt.task_name or "(no task)"
        extra: dict[str, object] = {"job_id": attempt.job.id, "task": name, "queue": attempt.queue}
        if reported:
            extra[REPORTED] = True
        parts = map(one_line, (name[:200], attempt.job.id[:200], what))
        try:
            log.log(level, "%s %s %s", *parts, exc_info=error, extra=extra)
        except Exception:  # one of the app's filters failed, or the exception can't be printed
            traceback.print_exc()
