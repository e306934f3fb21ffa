"""What the end of a job sets off: its record, its workflow's next steps, and `on_failure`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Raw
from msgspec.structs import replace

from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.history import SUPERSEDED, fate
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.protocol.commands import Completion, FollowUp, Route
from redis_tasks.protocol.history import LastRun
from redis_tasks.protocol.message import (
    CELERY_REPORT,
    NEWEST_VERSION,
    Error,
    JobControl,
    JobMessage,
    Successor,
    encode,
    new_id,
    queue_of,
    version_for,
)
from redis_tasks.tasks import results
from redis_tasks.tasks.signature import show
from redis_tasks.utils.clock import now_ms

_CANCELLED = Error("Cancelled", "the job was cancelled")
_MAX_COPIED = 256 * 1024  # past this many bytes of copies, a queue's steps share one result


def for_outcome(attempt: Attempt, outcome: Outcome) -> Completion | None:
    """Return what Redis must do because the job is over, or None if there is nothing."""
    completion = _ended(attempt, outcome)
    if attempt.job.detached:
        completion = completion or Completion(attempt.job.id)
        completion.detached = True
    if schedule := attempt.control.schedule:
        error = _masked(attempt, outcome.error) if outcome.error else ""
        last_run = encode(LastRun(attempt.job.id, now_ms(), fate(outcome), error))
        completion = completion or Completion(attempt.job.id)
        completion.last_run = schedule, last_run.decode()
    return completion


def _ended(attempt: Attempt, outcome: Outcome) -> Completion | None:
    if outcome.kind is Kind.SUCCEEDED:
        return _succeeded(attempt, outcome.result)
    if outcome.kind is Kind.SUPERSEDED:  # the job was merged into a later call, so it didn't fail
        completion = _completion(attempt, "cancelled", _encoded(SUPERSEDED), ())
        completion.superseded = True
        return completion
    error = outcome.error or _CANCELLED
    follow_ups = list(_failure_callbacks(attempt, error))
    if fallbacks := attempt.control.fallbacks:
        failure = bytes(results.write_failure(attempt.job, attempt.task_name, error))
        follow_ups += _inputs(attempt, fallbacks, failure.decode(errors="replace"))
    if attempt.job.celery and _is_missed_by_celery(attempt, error):
        follow_ups += _celery_report(attempt, error)
    if outcome.kind is not Kind.DEAD:  # the next steps of a dead job wait, since it may be retried
        follow_ups += _cancellations(attempt)
    status = "cancelled" if outcome.kind is Kind.CANCELLED else "failed"
    return _completion(attempt, status, _encoded(error), follow_ups)


def on_discard(attempt: Attempt) -> tuple[str, ...]:
    """Return the follow-ups to send if the job is deleted while it is dead."""
    follow_ups, limiter = _cancellations(attempt), attempt.control.limiter
    if limiter and limiter.ordered:
        follow_ups.append(FollowUp(attempt.queue, Route(attempt.job.id, releases=limiter)))
    return tuple(encode(follow_up).decode() for follow_up in follow_ups)


def _succeeded(attempt: Attempt, result: str | None) -> Completion | None:
    if result is not None:
        inputs = _inputs(attempt, attempt.control.successors, result)
        return _completion(attempt, "succeeded", result, inputs)
    job, control = attempt.job, attempt.control
    if attempt.options.debounce and control.unique:
        return Completion(job.id, unique=control.unique)
    may_have_state = job.history or control.inputs or attempt.state is not None
    return Completion(job.id) if may_have_state else None


def _completion(
    attempt: Attempt, status: str, encoded: str, follow_ups: Iterable[FollowUp]
) -> Completion:
    job_id, ttl, unique = attempt.job.id, attempt.control.ttl, attempt.control.unique
    completion = Completion(job_id)
    if ttl or unique:  # a unique job may be tracked because a tracked call was merged into it
        completion = Completion(job_id, status, encoded, ttl, unique)
    for follow_up in follow_ups:
        if follow_up.queue == attempt.queue:
            completion.here.append(follow_up)
        else:
            outgoing = completion.shared if follow_up.route.readers else completion.elsewhere
            outgoing.append(encode(follow_up).decode())
    return completion


def _masked(attempt: Attempt, error: Error) -> str:
    """Return an error for a reader who won't have the arguments that it may quote."""
    from redis_tasks.utils.masking import Mask  # slow to import

    return (
        Mask(show(attempt.job.args)).text(f"{error.type}: {error.message}", 200).removesuffix(": ")
    )


def _encoded(error: Error) -> str:
    return results.write_error(error.type, error.message).decode()


def _inputs(attempt: Attempt, readers: Iterable[Successor], result: str) -> Iterator[FollowUp]:
    """Yield the follow-ups that pass the result on to these steps."""
    by_queue: defaultdict[str, list[Successor]] = defaultdict(list)
    for step in readers:
        by_queue[queue_of(step.id)].append(step)
    for queue, steps in by_queue.items():
        if (len(steps) - 1) * len(result) > _MAX_COPIED:
            yield FollowUp(queue, Route.for_shared_result(attempt.job.id, steps), result)
        else:
            yield from (FollowUp(queue, Route.for_input(step), result) for step in steps)


def _cancellations(attempt: Attempt) -> list[FollowUp]:
    spared = set(attempt.control.fallbacks)
    steps = [step for step in attempt.control.successors if step not in spared]
    return [FollowUp(queue_of(step.id), Route.for_cancellation(step.id)) for step in steps]


def _failure_callbacks(attempt: Attempt, error: Error) -> Iterator[FollowUp]:
    """Yield a job for the task's own `on_failure`, and one for that of each enclosing workflow."""
    task, control = attempt.task, attempt.control
    callbacks = control.failure_callbacks
    if task and (own := task.options.on_failure):
        # A callback from TASK_DEFAULTS would otherwise report its own failures for ever.
        declared_on_task = task.spec.declared.get("on_failure") not in (None, task.name)
        if declared_on_task or not control.is_failure_callback:
            callbacks = (results.failure_callback_for(own, attempt.queue), *callbacks)
    for callback in callbacks:
        args = results.write_failure(attempt.job, attempt.task_name, error)
        job = JobMessage(
            callback.task,
            args,
            callback.id,
            version_for(attempt.job.carried),
            now_ms(),
            attempt.job.meta,
            carried=attempt.job.carried,
            control=JobControl(is_failure_callback=True),
        )
        queue, of_workflow = queue_of(callback.id), callback in control.failure_callbacks
        route = Route(callback.id, once=of_workflow or queue != attempt.queue)
        yield FollowUp(queue, route, encode(job).decode(errors="replace"), of_workflow)


def _is_missed_by_celery(attempt: Attempt, error: Error) -> bool:
    """Return whether the worker has ended the job, and not an exception that Celery saw."""
    is_ported = attempt.task is not None and not attempt.task.spec.is_celerys
    return not is_ported and (not error.traceback or error.type == "JobTimeout")


def _celery_report(attempt: Attempt, error: Error) -> Iterator[FollowUp]:
    """Yield a job that records the end in Celery's backend, which a supervisor must not call."""
    if attempt.job.task != CELERY_REPORT:  # a report that dies isn't reported in its turn
        job_id, timeout = new_id(attempt.queue), attempt.timeout
        meta = {"error": error.type, "message": error.message, "timeout": timeout}
        report = replace(
            JobMessage(CELERY_REPORT, attempt.job.args, job_id, NEWEST_VERSION, now_ms()),
            meta=Raw(encode(meta | {"started": attempt.may_have_started})),
            carried=attempt.job.carried,
            celery=attempt.job.celery,
        )
        yield FollowUp(attempt.queue, Route(job_id, priority=100), encode(report).decode())
