"""Decides what becomes of a job: every way out of a processing list. No I/O but the log."""

import logging
import random
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from redis_tasks.broker.cancellations import CancellationCache
from redis_tasks.broker.consumer import Exchange
from redis_tasks.errors import (
    Cancelled,
    Interrupt,
    InvalidArguments,
    JobTimeout,
    Requeue,
    Retry,
    Snooze,
)
from redis_tasks.execution import advice, completion, quarantine
from redis_tasks.execution.attempt import BLANK, Attempt, IncompatibleJob, ainvoke, invoke
from redis_tasks.protocol.commands import (
    ACK,
    Completion,
    DeadLetter,
    Permit,
    Piggyback,
    Route,
    Settlement,
    SettleOps,
    StartNotice,
)
from redis_tasks.protocol.message import (
    NEWEST_VERSION,
    AttemptHistory,
    Error,
    Unreadable,
    amend,
    decode,
    encode,
    new_id,
)
from redis_tasks.tasks.limits import Limits
from redis_tasks.tasks.registry import find_task, registry
from redis_tasks.utils import validators
from redis_tasks.utils.clock import microseconds, now_ms
from redis_tasks.utils.log import log, one_line

R = TypeVar("R", bound=Attempt)
V = TypeVar("V")

MAX_BACKOFF = 3600
DEFER_LIMIT = 15 * 60  # about as long as a rolling deploy may take
_ERRORS_KEPT = 10
_TURN_WAIT = 0.1  # as in `take_turn` of lib/unique.lua


def decode_one(run: Attempt) -> bool:
    return bool(decode_and_resolve([run]))


def decode_and_resolve(runs: Iterable[R]) -> list[R]:
    """Read claimed jobs and find their tasks. Any that is no job is left out, and dead at once."""
    jobs, name, task, options = [], None, None, None
    for run in runs:
        try:
            job = run.job = decode(run.body)
        except Unreadable as error:
            run.distinct = False
            run.settlement = _dead(run, _error("Unreadable", str(error)))
            continue
        if not job.id:
            run.distinct = False
        if job.task != name:
            task = find_task(name := job.task)
            options = task.options if task else None
        if options and job.v <= NEWEST_VERSION:
            run.task, run.options = task, options
        jobs.append(run)
    return jobs


def opening_notes(
    runs: Sequence[Attempt], cancellations: CancellationCache, racing: bool = False
) -> Piggyback | None:
    """What Redis must hear, and be asked, before these jobs may start."""
    begin = [
        StartNotice(run.job.id, control.unique, bool(control.ttl), _is_debounced(run))
        for run in runs
        if (control := run.job.control) and (control.unique or control.ttl)
    ]
    if begin or (cancellations.any and cancellations.may_include([run.job.id for run in runs])):
        return Piggyback(begin, racing, check=[run.job.id for run in runs])
    return None


def take_answer(runs: Sequence[Attempt], answer: Exchange[Any]) -> None:
    """Apply what Redis has said to the opening notes."""
    for run in runs if answer.superseded or answer.early or answer.tracked else ():
        run.superseded = run.job.id in answer.superseded
        if run.job.id in answer.early:
            run.settlement = _later(run, _TURN_WAIT, run.history)
        if ttl := answer.tracked.get(run.job.id):
            run.job = replace(run.job, control=replace(run.control, ttl=ttl))


def safely(decide: Callable[..., V], run: Attempt, *args: Any) -> V | Settlement:
    """Call `decide(run, *args)`. A job that it fails on is dead, and so holds up no other."""
    try:
        return decide(run, *args)
    except Exception as error:
        failure = _error("Unreadable", f"the worker can't handle it: {_summary(describe(error))}")
        run.job, run.task = BLANK, None  # it is kept with its bytes as they are
        return _dead(run, failure, error)


def before_start(run: Attempt, now: int) -> Settlement | None:
    """The verdict for a job that mustn't start. `now` is Redis's, in milliseconds."""
    job = run.job
    if not job.id:
        return requeue(run)  # it returns with one
    if run.superseded:
        note(logging.INFO, run, "skipped: a later call of this debounced task has started")
        return _over(run, completion.superseded(run))
    if job.expires and job.expires <= now:
        return _dead(run, _error("Expired", "no worker started the job before it expired"))
    if job.v > NEWEST_VERSION:
        return _defer(run, "NewerFormat", f"this worker can't read format version {job.v}", now)
    if run.task is None:
        return _defer(run, "UnknownTask", advice.for_unknown_task(job.task, registry), now)
    if run.options.is_limited and not run.control.limiter:
        return _to_gate(run, now)
    return None


def after_success(run: Attempt) -> Settlement:
    job = run.job
    if job.control is None and job.history is None and run.state is None:
        run.succeeded = True
        return ACK
    try:
        ending = completion.success(run)
    except InvalidArguments as error:
        return _dead(run, _error("InvalidResult", str(error)))
    run.succeeded = True
    return _over(run, ending)


def cancelled(run: Attempt) -> Settlement:
    note(logging.INFO, run, "cancelled")
    return _over(run, completion.failure(run, "cancelled", completion.CANCELLED))


def after_error(run: Attempt, error: BaseException, now: int) -> Settlement:
    deliberate = isinstance(error, Interrupt | Retry | Snooze)
    if run.interrupt and run.interrupt is not JobTimeout and not deliberate:
        error = run.interrupt()  # a library that was interrupted in mid-call may fail to clean up
    if run.interrupt and run.host.app.framework.inline_scope().is_database_error(error):
        error = run.interrupt()
    if isinstance(error, Interrupt) and run.returned:
        return after_success(run)  # it came too late, during the framework's clean-up
    if isinstance(error, Requeue):
        note(logging.WARNING, run, "handed back: its process is stopping")
        return requeue(run, started=True)
    if isinstance(error, Cancelled):
        return cancelled(run)
    if isinstance(error, IncompatibleJob):
        return _defer(run, "InvalidArguments", str(error), now)
    if isinstance(error, Snooze):
        note(logging.INFO, run, f"snoozed for {error.countdown:g} s")
        return _later(run, error.countdown, quarantine.acquitted(_begun(run)))
    if isinstance(error, JobTimeout) and run.rivals:
        note(
            logging.WARNING, run, "will run again apart: it or a job beside it stalled its process"
        )
        return _first_in_line(run, quarantine.after_stall(_begun(run), run.rivals))
    if isinstance(error, JobTimeout) and run.timeout and not error.args:
        error.args = (f"the job ran for longer than its timeout of {run.timeout:g} s",)
    _drop_our_frames(error)
    run.failed, failure = True, describe(error)
    if remedy := advice.for_error(error, run.on_loop):
        failure.message = f"{failure.message.rstrip('.')}. {remedy}".removeprefix(". ")
    if isinstance(error, run.options.throws):
        note(logging.INFO, run, f"failed as expected with {failure.type}")
        return _over(run, completion.failure(run, "failed", failure))
    if not will_retry(run, error):
        return _dead(run, failure, error)
    asked = isinstance(error, Retry)
    wait = error.countdown if isinstance(error, Retry) else None
    wait = _backoff(run) if wait is None else wait
    outcome = f"attempt {run.history.attempt} of {run.retries + 1} failed, retrying in {wait:.1f} s"
    note(logging.WARNING, run, f"{outcome}: {_summary(failure)}", None if asked else error)
    brief = Error(failure.type, failure.message[:200], failure.at)
    errors = (*run.history.errors, brief)[-_ERRORS_KEPT:]
    return _later(run, wait, AttemptHistory(run.history.attempt + 1, started=True, errors=errors))


def will_retry(run: Attempt, error: BaseException) -> bool:
    retry_on = run.options.retry_on or (Exception,)
    if Exception in retry_on:  # a timeout is no `Exception` only so that tasks don't swallow it
        retry_on = (*retry_on, JobTimeout)
    retriable = isinstance(error, (Retry, *retry_on)) and not isinstance(error, Cancelled)
    return (
        retriable
        and run.history.attempt <= run.retries
        and not isinstance(error, run.options.throws)
    )


def after_crash(run: Attempt, crash: quarantine.Crash, progress: str) -> Settlement:
    """The job's process died. `progress` is a digest of the cursor and steps that it has saved."""
    history, guilty = quarantine.after_crash(run.history, crash, progress)
    if guilty:
        count = max(history.crashes, history.faults)
        reason = f"{count} processes died while they held this job; the last {crash.cause}"
        return _dead(run, _error("Crash", reason))
    note(logging.WARNING, run, f"will run again: its process {crash.cause}")
    return _first_in_line(run, history)


def requeue(run: Attempt, started: bool = False) -> Settlement:
    """Back to the front, free of charge."""
    return _first_in_line(run, _begun(run) if started else run.history)


def describe(error: BaseException) -> Error:
    try:
        message = str(error)
    except BaseException:
        message = "(the exception can't be printed)"
    try:
        lines = traceback.format_exception(error, limit=-40)
    except BaseException:
        lines = traceback.format_tb(error.__traceback__, limit=-40)
    trace = "".join(line if len(line) < 500 else f"{line[:500]}…\n" for line in lines)
    return _error(type(error).__name__, message, trace[-6000:])


def note(level: int, run: Attempt, what: str, error: BaseException | None = None) -> None:
    """Log a line about a job: never its arguments."""
    if log.isEnabledFor(level):
        name = run.task.name if run.task else run.job.task or "(no task)"
        extra = {"job_id": run.job.id, "task": name, "queue": run.queue}
        parts = map(one_line, (name[:200], run.job.id[:200], what))
        try:
            log.log(level, "%s %s %s", *parts, exc_info=error, extra=extra)
        except Exception:  # a filter of the app's, or an exception that can't be printed
            traceback.print_exc()


def _error(kind: str, message: str, trace: str = "") -> Error:
    message = message if len(message) <= 1000 else f"{message[:1000]}…"
    kind, message, trace = (t.encode(errors="replace").decode() for t in (kind, message, trace))
    return Error(kind[:100], message, now_ms(), trace)


def _drop_our_frames(error: BaseException) -> None:
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code not in (invoke.__code__, ainvoke.__code__):
        entry = entry.tb_next
    if entry and entry.tb_next:
        error.__traceback__ = entry.tb_next


def _summary(error: Error) -> str:
    return f"{error.type}: {error.message[:200]}" if error.message else error.type


def _is_debounced(run: Attempt) -> bool:
    """A job that this worker will put off or bury doesn't start, and so supersedes nothing."""
    expired = run.job.expires and run.job.expires <= run.claimed_at
    return bool(run.options.debounce and run.control.unique and not expired)


def _begun(run: Attempt) -> AttemptHistory:
    return replace(run.history, started=True, first_deferred_at=None)


def _backoff(run: Attempt) -> float:
    backoff, attempt = run.options.backoff, run.history.attempt
    if callable(backoff):
        try:
            return validators.wait(backoff(attempt))
        except Exception as error:
            note(logging.ERROR, run, "has a backoff function that failed", error)
            backoff = 2.0
    doubled = backoff * 2.0 ** min(attempt - 1, 64) * random.uniform(1, 1.25)
    return min(doubled, max(backoff, MAX_BACKOFF))


def _defer(run: Attempt, kind: str, reason: str, now: int) -> Settlement:
    first = run.history.first_deferred_at or now
    malformed = run.job.v <= NEWEST_VERSION and not bytes(run.job.args).startswith(b"{")
    if malformed or now - first >= DEFER_LIMIT * 1000:
        return _dead(run, _error(kind, reason))
    level = logging.DEBUG if run.history.first_deferred_at else logging.WARNING
    note(level, run, f"put off for a worker that can run it: {reason}")
    return _later(run, random.uniform(2, 4), replace(run.history, first_deferred_at=first))


def _rewritten(run: Attempt, history: AttemptHistory, **changes: Any) -> tuple[str, bytes]:
    """The job's id and new bytes; no bytes if nothing has changed."""
    job_id = run.job.id or changes.setdefault("id", new_id(run.queue))
    # A job that may have run may have saved state, which its end removes if it has a past.
    if history != run.history or (run.elapsed >= 0 and run.job.history is None):
        changes["history"] = history
    if history.started and run.job.expires:
        changes["expires"] = None
    return job_id, amend(run.body, **changes) if changes else b""


def _leave(run: Attempt) -> Permit | None:
    limiter = run.control.limiter
    return Permit(run.job.id, limiter, started=run.elapsed >= 0) if limiter else None


def _onward(run: Attempt, job_id: str, history: AttemptHistory, **how: Any) -> Route:
    unique = None if history.started or run.elapsed >= 0 else run.control.unique
    return Route.for_job(run.control, job_id, unique=unique, **how)


def _first_in_line(run: Attempt, history: AttemptHistory) -> Settlement:
    job_id, body = _rewritten(run, history)
    route = _onward(
        run, job_id, history, front=True, quarantined=quarantine.group_size(history) is not None
    )
    if run.elapsed < 0:  # it keeps its place at the gate
        route = replace(route, ahead=bool(route.limiter), limiter=None)
    return Settlement(SettleOps(place=route, permit=_leave(run) if route.limiter else None), body)


def _later(run: Attempt, wait: float, history: AttemptHistory) -> Settlement:
    job_id, body = _rewritten(run, history, at=now_ms() + round(wait * 1000))
    route = _onward(run, job_id, history, delay=microseconds(wait))
    return Settlement(SettleOps(place=route, permit=_leave(run)), body)


def _to_gate(run: Attempt, now: int) -> Settlement:
    """Its sender didn't know of the task's limits."""
    limits = run.task and Limits(run.task, run.options)
    assert limits
    try:
        control = replace(
            run.control, limiter=limits.control_fields(bytes(run.job.args))["limiter"]
        )
    except InvalidArguments as error:
        return _defer(run, "InvalidArguments", str(error), now)
    route = Route.for_job(control, run.job.id, unique=control.unique)
    return Settlement(SettleOps(place=route), amend(run.body, control=control))


def _over(run: Attempt, ending: Completion | None) -> Settlement:
    leave = _leave(run)
    return Settlement(SettleOps(completion=ending, permit=leave)) if ending or leave else ACK


def _dead(run: Attempt, error: Error, cause: BaseException | None = None) -> Settlement:
    note(logging.ERROR, run, f"failed and is kept as dead: {_summary(error)}", cause)
    job_id, body = (new_id(run.queue), b"") if run.job is BLANK else _rewritten(run, run.history)
    kind = encode([run.task.name if run.task else run.job.task[:200], error.type]).decode()
    dead_letter = DeadLetter(job_id, kind, encode(error).decode(), completion.on_discard(run))
    run.failed, ending = True, completion.failure(run, "failed", error, resumable=True)
    return Settlement(
        SettleOps(dead_letter=dead_letter, completion=ending, permit=_leave(run)), body
    )
