"""Decides which claimed jobs may start. Each job that may not gets its settlement here.

The steps are `decode_and_resolve`; then `start_notices` and `apply_start_reply`, around an extra
round trip that most jobs don't need; and then `admit`.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from redis_tasks.broker.cancellations import CancellationCache
from redis_tasks.broker.consumer import Exchange
from redis_tasks.errors import InvalidArguments
from redis_tasks.execution import advice, batches, classify
from redis_tasks.execution.attempt import Attempt, AttemptContext, Revocation
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.execution.transitions import requeue, settle_as, settle_as_unreadable
from redis_tasks.protocol.commands import Piggyback, StartNotice
from redis_tasks.protocol.message import NEWEST_VERSION, TENANT, Unreadable, decode
from redis_tasks.tasks.limits import Limits
from redis_tasks.tasks.registry import registry
from redis_tasks.tasks.spec import ResolvedTask
from redis_tasks.utils.clock import NEVER

_TURN_WAIT = 0.1  # how long `take_turn` in lib/unique.lua holds the next debounced call back


class Admitted(NamedTuple):
    """The jobs that may start."""

    plain: list[Attempt]
    asynchronous: list[Attempt]
    limited: list[Attempt]  # those of the above whose task has a rate or concurrency limit


def decode_and_resolve(
    claimed: Iterable[Attempt], context: AttemptContext, now: int, strict: bool = False
) -> list[Attempt]:
    """Decode each job and find its task. Return the jobs, without those that can't be read.

    `now` is Redis's time in milliseconds. If a task's options are wrong, its job is kept as dead,
    or with `strict` the error is raised.
    """
    jobs, name, task = [], None, None
    for attempt in claimed:
        attempt.context, attempt.claimed_at = context, now
        try:
            job = attempt.job = decode(attempt.body)
            if job.detached and attempt.arguments:
                job = attempt.job = replace(job, args=Raw(attempt.arguments))
            if job.task != name:  # neighbours in a queue mostly have the same task
                spec = registry.get(job.task)
                task = spec.resolve(context.app.settings) if spec else None
                name = job.task
        except Unreadable as error:
            attempt.distinct = False
            settle_as(attempt, classify.dead("Unreadable", str(error)))
            continue
        except Exception as error:
            if strict:
                raise
            attempt.distinct = False
            settle_as_unreadable(attempt, error)
            continue
        if not job.id:
            attempt.distinct = False
        if job.v <= NEWEST_VERSION:
            attempt.task = task
        jobs.append(attempt)
    return jobs


def start_notices(
    attempts: Sequence[Attempt], cancellations: CancellationCache, racing: bool = False
) -> Piggyback | None:
    """Return what Redis must be told and asked before these jobs start, or None if nothing.

    `racing` says that other threads or workers may be starting calls with the same debounce key.
    """
    begin = [
        StartNotice(attempt.job.id, control.unique, bool(control.ttl), _supersedes(attempt))
        for attempt in attempts
        if (control := attempt.job.control) and (control.unique or control.ttl)
    ]
    if begin or (cancellations.any and cancellations.may_include(a.job.id for a in attempts)):
        return Piggyback(begin, racing, check=[attempt.job.id for attempt in attempts])
    return None


def apply_start_reply(attempts: list[Attempt], reply: Exchange[Any]) -> list[Attempt]:
    """Act on Redis's answer to the start notices, and return the jobs that may go on to `admit`."""
    revoke_cancelled(attempts, reply)
    if not (reply.superseded or reply.early or reply.tracked):
        return attempts
    for attempt in attempts:
        if ttl := reply.tracked.get(attempt.job.id):
            attempt.job = replace(attempt.job, control=replace(attempt.control, ttl=ttl))
        elif attempt.job.id in reply.superseded:
            settle_as(attempt, Outcome(Kind.SUPERSEDED))
        elif attempt.job.id in reply.early:
            settle_as(attempt, Outcome(Kind.DEFERRED, delay=_TURN_WAIT, history=attempt.history))
    return [attempt for attempt in attempts if not attempt.settlement]


def revoke_cancelled(attempts: Iterable[Attempt], reply: Exchange[Any]) -> None:
    for attempt in attempts if reply.cancelled else ():
        if attempt.job.id in reply.cancelled:
            attempt.revoke(Revocation.CANCELLED)


def admit(attempts: list[Attempt], start_by: float = NEVER) -> Admitted:
    """Return the jobs that may start, with their time limits set. Settle all the others."""
    admitted = plain, asynchronous, limited = Admitted([], [], [])
    task, is_limited, time_limit, rerun = None, False, NEVER, True
    for attempt in attempts:
        job = attempt.job
        if attempt.task is not task and (task := attempt.task):
            is_limited, time_limit = task.options.is_limited, task.options.timeout or NEVER
            rerun = task.options.rerun
        if not job.id:
            # Requeuing gives the job an id. The jobs after it go back too, to keep their order.
            requeue(attempts[attempts.index(attempt) :])
            break
        elif attempt.revoked:
            settle_as(attempt, Outcome(Kind.CANCELLED))
        elif job.expires and job.expires <= attempt.claimed_at:
            settle_as(
                attempt, classify.dead("Expired", "no worker started the job before it expired")
            )
        elif job.detached and not attempt.arguments:
            settle_as(attempt, classify.dead("Unreadable", "its arguments were deleted from Redis"))
        elif task is None:
            settle_as(attempt, _without_task(attempt))
        elif is_limited and not attempt.control.limiter:
            _send_to_limiter(attempt, task)
        else:
            attempt.start_by, attempt.time_limit = start_by, time_limit
            if job.overrides or not rerun:
                attempt.time_limit = attempt.timeout or NEVER
                attempt.may_rerun = not attempt.forbids_rerun
            (asynchronous if task.spec.is_async else plain).append(attempt)
            if is_limited:
                limited.append(attempt)
    if any(each.options.batch for each in limited):
        plain[:], asynchronous[:] = batches.gather(plain), batches.gather(asynchronous)
    return admitted


def _supersedes(attempt: Attempt) -> bool:
    """Return whether the job's start supersedes earlier calls of its debounced task.

    A job that `admit` will refuse must not supersede any, so keep the two functions in step.
    """
    expired = attempt.job.expires and attempt.job.expires <= attempt.claimed_at
    return bool(attempt.options.debounce and attempt.control.unique and not expired)


def _without_task(attempt: Attempt) -> Outcome:
    job = attempt.job
    if job.v > NEWEST_VERSION:
        reason = f"this worker can't read format version {job.v}"
        return classify.deferred(attempt, "NewerFormat", reason)
    return classify.deferred(attempt, "UnknownTask", advice.for_unknown_task(job.task, registry))


def _send_to_limiter(attempt: Attempt, task: ResolvedTask) -> None:
    """Settle a job whose sender didn't know that the task has limits."""
    try:
        args, tenant = bytes(attempt.job.args), (attempt.job.carried or {}).get(TENANT)
        limiter = Limits(task, task.options).control_fields(args, tenant)["limiter"]
    except InvalidArguments as error:
        settle_as(attempt, classify.deferred(attempt, "InvalidArguments", str(error)))
    except Exception as error:  # filling in `key` can run the app's own code
        settle_as_unreadable(attempt, error)
    else:
        settle_as(attempt, Outcome(Kind.LIMITED, limiter=limiter))
