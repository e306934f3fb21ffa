"""Changes what will run: cancels jobs, and pauses queues."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from hashlib import sha256
from typing import Any

import msgspec

from redis_tasks.admin import lookup
from redis_tasks.admin.dead_jobs import Named
from redis_tasks.admin.filters import JobFilter, current_name
from redis_tasks.admin.overview import inspector_for
from redis_tasks.app.application import current_app
from redis_tasks.broker.counts import summarize
from redis_tasks.broker.inspector import PAGE, QueueInspector
from redis_tasks.broker.job_sets import PAGE_BYTES, StoredJob
from redis_tasks.errors import ConfigurationError
from redis_tasks.execution.admission import decode_and_resolve
from redis_tasks.execution.attempt import AttemptContext
from redis_tasks.execution.history import consumer_for
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.execution.transitions import settle
from redis_tasks.protocol.commands import MAX_BATCH_JOBS, Source
from redis_tasks.protocol.message import NO_CONTROL, random_token
from redis_tasks.tasks.handle import get_job
from redis_tasks.tasks.registry import registry
from redis_tasks.utils.chunks import chunked

_UNDER_WAY, _FAILED = b"", b"failed"  # these are notes of `once`
_WAIT_FOR_FIRST = 20.0


def cancel(id: str, *, queue: str | None = None, near: str = "") -> bool:
    """Cancel a job. Return False unless it was waiting or running.

    A job in an open transaction is cancelled too, but it can't be seen, so the result is False.
    """
    job_id = _final_id(id)
    if stored := lookup.find(job_id, queue, near):
        return _withdraw(stored)
    return _cancel_unsent(lookup.own_id(job_id) or job_id)


def cancel_each(ids: Iterable[Named]) -> list[str | None]:
    """Cancel the jobs in turn. Return the state that each was in, or None if it wasn't cancelled.

    Unlike a loop over `cancel`, this doesn't search a long queue again for each job.
    """
    if isinstance(ids, str):
        raise ConfigurationError("cancel_each() takes a list of ids. For one id, use cancel()")
    job_ids = [_final_id(each if isinstance(each, str) else each.id) for each in ids]
    states: list[str | None] = []
    for job_id, stored in zip(job_ids, lookup.find_each(job_ids), strict=True):
        if stored:
            states.append(stored.state if _withdraw(stored) else None)
        else:
            own_id = lookup.own_id(job_id)
            states.append("ready" if own_id and _cancel_unsent(own_id) else None)
    return states


def purge(
    queue: str, task: str | None = None, progress: Callable[[int], object] | None = None
) -> int:
    """Cancel the queue's jobs that wait, or those of one task, and return how many there were.

    `progress` is called with the count so far. It may raise, and a later purge does the rest.
    """
    inspector, wanted, total = inspector_for(queue), JobFilter.of({"task": task}), 0

    def note(count: int) -> None:
        nonlocal total
        total += count
        if progress:
            progress(total)

    parked = (
        (each.id, each.size)
        for each in inspector.read(inspector.parked())
        if wanted.matches(each)
        and (wanted.task or not (each.job.control or NO_CONTROL).is_failure_callback)
    )
    for ids in chunked(parked, PAGE, PAGE_BYTES):
        note(inspector.purge_parked(ids))
    name = current_name(wanted.task)
    names = [name, *(each for each in registry if current_name(each) == name)] if name else []
    for job_set in inspector.lists():
        inspector.purge_list(job_set, names, note)
    if (
        inspector.call("EXISTS", inspector.cancelled().name)
        and not summarize([inspector])[0].workers
    ):
        _end_cancelled_jobs(inspector, lambda: note(0))
    return total


def pause(queue: str) -> None:
    """Stop workers from starting the queue's jobs. The queue still accepts new jobs."""
    inspector_for(queue).set_paused(True)


def resume(queue: str) -> None:
    """Let workers start the queue's jobs again."""
    inspector_for(queue).set_paused(False)


def once(token: str, action: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Call `action` once for this token, in any process. A repeat gets the first call's result."""
    name, broker = sha256(token.encode(errors="replace")).hexdigest()[:32], current_app().broker
    deadline = time.monotonic() + _WAIT_FOR_FIRST
    while (note := broker.swap_note(name, _UNDER_WAY, only_if_new=True)) == _UNDER_WAY:
        if time.monotonic() > deadline:
            raise ConfigurationError("this action was begun already, and hasn't ended yet")
        time.sleep(0.02)
    if note and note != _FAILED:
        return msgspec.json.decode(note, type=dict[str, Any])
    note = _FAILED
    try:
        note = msgspec.json.encode(result := action())
        return result
    finally:
        broker.swap_note(name, note, only_if_new=False)


def _final_id(given: str) -> str:
    """Return the id of the job that will run. It is another's if the call was merged into that."""
    record = lookup.status_record(given)
    return record.id if record else given


def _cancel_unsent(job_id: str) -> bool:
    """Cancel a job that Redis doesn't have, and return whether it is waiting in an outbox.

    It may also be in an open transaction. Nothing is stored for a queue that was mistyped.
    """
    job = get_job(job_id)
    if place := lookup.where_unsent(job_id):
        job.cancel()
    return place == "outbox"


def _withdraw(stored: StoredJob) -> bool:
    if stored.state not in ("ready", "scheduled", "running"):
        return False
    if current_app().broker.inspector(stored.queue).withdraw(stored):
        return True
    now = lookup.find(stored.id, stored.queue)  # it may have ended first
    return now is None or now.state == "cancelled"


def _end_cancelled_jobs(inspector: QueueInspector, after_page: Callable[[], None]) -> None:
    """End cancelled jobs as a worker would, so that a queue with none frees its memory."""
    app = current_app()
    context = AttemptContext(app, inspector.queue, random_token())
    with closing(app.broker.client()) as client:
        consumer = consumer_for(context, client, app.settings.lease)
        try:
            while (reply := consumer.exchange(MAX_BATCH_JOBS, Source.CANCELLED)).claimed:
                jobs = decode_and_resolve(reply.claimed, context, reply.now // 1000)
                for attempt in jobs:
                    attempt.outcome = Outcome(Kind.CANCELLED)
                settle(jobs)
                after_page()
        finally:
            while consumer.held and all(each.settlement for each in consumer.held):
                consumer.exchange(0)
            if not consumer.held:
                consumer.sweep(lambda attempts: None, even_if_leased=True)
