"""What the end of a job sets off: its record, its workflow's next steps, and `on_failure`."""

from collections import defaultdict
from collections.abc import Iterable

from redis_tasks.errors import InvalidArguments
from redis_tasks.execution.attempt import Attempt
from redis_tasks.protocol.commands import Completion, FollowUp, Route
from redis_tasks.protocol.message import (
    FORMAT_VERSION,
    Error,
    JobControl,
    JobMessage,
    Successor,
    encode,
    queue_of,
)
from redis_tasks.tasks import results
from redis_tasks.utils.clock import now_ms

CANCELLED = Error("Cancelled", "the job was cancelled")
_SUPERSEDED = Error("Superseded", "a later call of the debounced task has taken the job's place")
_MAX_COPIED = 256 * 1024  # the bytes of one result that the next steps in a queue get as copies


def success(run: Attempt) -> Completion | None:
    """None if there is nothing to do. Raises InvalidArguments for a result that must be kept."""
    job, control = run.job, run.control
    if not (control.ttl or control.successors):
        if run.options.debounce and control.unique:
            return Completion(job.id, unique=control.unique)
        return (
            Completion(job.id) if job.history or control.inputs or run.state is not None else None
        )
    limit = run.host.app.settings.max_payload
    try:
        result = results.write_result(run.result, limit, f"the result of {job.task}", job.task)
    except InvalidArguments as error:
        if control.ttl:
            raise
        result = results.write_error("InvalidResult", str(error))  # fails only a step that asks
    text = result.decode()
    return _end(run, "succeeded", text, _inputs(run, text))


def superseded(run: Attempt) -> Completion:
    """It has been merged into a later call, which is no failure."""
    ending = _end(run, "cancelled", _written(_SUPERSEDED), ())
    ending.superseded = True
    return ending


def failure(run: Attempt, status: str, error: Error, resumable: bool = False) -> Completion:
    """The later steps of a workflow are cancelled, unless a retry may yet resume them."""
    messages = [*_failure_callbacks(run, error), *(() if resumable else _cancellations(run))]
    return _end(run, status, _written(error), messages)


def on_discard(run: Attempt) -> tuple[str, ...]:
    """What to send if the dead job is deleted."""
    return tuple(encode(message).decode() for message in _cancellations(run))


def _end(run: Attempt, status: str, outcome: str, messages: Iterable[FollowUp]) -> Completion:
    ttl, unique = run.control.ttl, run.control.unique
    # A unique job may be tracked for the sake of a call that was merged into it.
    ending = (
        Completion(run.job.id, status, outcome, ttl, unique)
        if ttl or unique
        else Completion(run.job.id)
    )
    for message in messages:
        if message.queue == run.queue:
            ending.here.append(message)
        else:
            outgoing = ending.shared if message.route.readers else ending.elsewhere
            outgoing.append(encode(message).decode())
    return ending


def _written(error: Error) -> str:
    return results.write_error(error.type, error.message).decode()


def _inputs(run: Attempt, result: str) -> Iterable[FollowUp]:
    """The result for each next step. Where copies would be large, a queue's steps share one."""
    by_queue: defaultdict[str, list[Successor]] = defaultdict(list)
    for step in run.control.successors:
        by_queue[queue_of(step.id)].append(step)
    for queue, steps in by_queue.items():
        if (len(steps) - 1) * len(result) > _MAX_COPIED:
            yield FollowUp(queue, Route.for_shared_result(run.job.id, steps), result)
        else:
            yield from (FollowUp(queue, Route.for_input(s), result) for s in steps)


def _cancellations(run: Attempt) -> list[FollowUp]:
    return [FollowUp(queue_of(s.id), Route.for_cancellation(s.id)) for s in run.control.successors]


def _failure_callbacks(run: Attempt, error: Error) -> Iterable[FollowUp]:
    shared = failure_callbacks = run.control.failure_callbacks
    if run.task and (own := run.options.on_failure):
        # As a default, the handler would go on reporting its own failures.
        chosen = run.task.spec.declared.get("on_failure") not in (None, run.task.name)
        if chosen or not run.control.is_failure_callback:
            failure_callbacks = (results.failure_callback_for(own, run.queue), *shared)
    for callback in failure_callbacks:
        args = results.write_failure(run.job, run.task.name if run.task else run.job.task, error)
        control = JobControl(is_failure_callback=True)
        job = JobMessage(
            callback.task,
            args,
            callback.id,
            FORMAT_VERSION,
            now_ms(),
            run.job.meta,
            control=control,
        )
        queue, keep_dedupe_marker = queue_of(callback.id), callback in shared
        route = Route(callback.id, once=keep_dedupe_marker or queue != run.queue)
        yield FollowUp(queue, route, encode(job).decode(errors="replace"), keep_dedupe_marker)
