"""Tells all that is known about one job, including exactly why it waits."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from redis_tasks.admin import lookup
from redis_tasks.admin.job_info import JobInfo, Waiting, describe, read_progress
from redis_tasks.admin.limits import words_for
from redis_tasks.app.application import current_app
from redis_tasks.broker.counts import Hold, hold_on, summarize
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.broker.job_sets import StoredJob
from redis_tasks.errors import JobFailed
from redis_tasks.protocol.message import NO_CONTROL, NO_HISTORY, Limiter, queue_of
from redis_tasks.protocol.transport import JobRecord
from redis_tasks.tasks.registry import registry
from redis_tasks.tasks.results import read_result
from redis_tasks.utils.words import counted

_MAX_NAMED = 20
_OVER = ("succeeded", "failed", "cancelled", "deleted")


def job(id: str, *, queue: str | None = None, near: str = "") -> JobInfo | None:
    """Return the job, in any state. Return None if it is unknown, or has left the history.

    A tracked job is returned even then, with only its state, progress and result.
    """
    broker, record = current_app().broker, lookup.status_record(id)
    if not (stored := lookup.find(record.id if record else id, queue, near)):
        if not record:
            return None
        state = "ready" if record.status == "queued" else record.status
        return _with_record(JobInfo(record.id, "", queue_of(record.id), state), record)
    info, inspector = describe(stored), broker.inspector(stored.queue)
    if not stored.ended:
        saved = broker.store(stored.queue).load(f"state:{stored.id}", "progress")
        info = replace(info, progress=read_progress(saved))
    if info.state == "running":
        info = _with_worker(info, inspector, stored)
    elif info.state in ("ready", "scheduled"):
        info = replace(info, waiting=_why(info, inspector, stored))
    if record and stored.ended and not record.outcome:
        record = lookup.status_record(id)  # the job has ended since the first read
    return _with_record(info, record) if record else info


def _with_record(info: JobInfo, record: JobRecord) -> JobInfo:
    info = replace(info, progress=read_progress(record.progress) or info.progress)
    if record.outcome and record.status == "succeeded":
        with suppress(JobFailed):  # the result doesn't fit its task's annotation here
            return replace(info, has_result=True, result=read_result(record.outcome))
    return info


def _with_worker(info: JobInfo, inspector: QueueInspector, stored: StoredJob) -> JobInfo:
    consumer = stored.cursor.job_set.name.partition(":")[2]
    if not (described := inspector.call("HGET", "workers", consumer)):
        return replace(info, worker="", seconds=None)
    process: dict[str, Any] = msgspec.json.decode(described)
    worker, waiting = f"{process['host']}:{process['pid']}", None
    seconds = next((it["seconds"] for it in process["running"] if it["id"] == info.id), None)
    silence = max(time.time() - process.get("seen", time.time()), 0)
    lease_end = float(inspector.call("ZSCORE", "leases", consumer) or 0) / 1e6
    # A description that doesn't list the job may date from when the queue was quiet.
    is_silent = seconds is not None and silence > current_app().settings.lease
    if is_silent or lease_end < inspector.server_time():
        reason = f"Its worker {worker} is lost. The next worker of {info.queue} will take it back."
        waiting = Waiting("lost", reason)
    elif seconds is not None:
        seconds += silence
    return replace(info, worker=worker, seconds=seconds, waiting=waiting)


def _why(info: JobInfo, inspector: QueueInspector, stored: StoredJob) -> Waiting:
    [summary], (hold, limiter) = summarize([inspector]), hold_on(inspector, info.id) or (None, None)
    place = stored.cursor.job_set.name
    if hold and hold.awaits:
        name = hold.awaits.decode(errors="replace")
        ending = ", or for its timeout" if place == "scheduled" else ""
        return Waiting("notification", f"It waits for the notification {name!r}{ending}.")
    if place == "blocked":
        return _for_steps(info, hold.ahead if hold else 0)
    if place == "scheduled" and stored.cursor.score > summary.counts.now:
        return _for_its_time(info, stored)
    if summary.counts.paused:
        return Waiting("paused", f"Its queue {info.queue} is paused.")
    if not summary.workers:
        return Waiting("no worker", f"No worker serves its queue {info.queue}.")
    if hold and limiter:
        return _for_limit(inspector, hold, limiter)
    if place == "suspect":
        return Waiting("quarantine", "It was in a crash, and waits for a process of its own.")
    own = (stored.job.control or NO_CONTROL).limiter
    ahead_in_list = 0 if place == "scheduled" else stored.cursor.score - 1
    ahead = hold.ahead if hold else ahead_in_list
    behind = f", behind {counted(ahead, 'job')}" if ahead else ""
    if own and own.fair:
        return Waiting("turn", f"It waits for its key's turn at a worker{behind}.")
    return Waiting("worker", f"It waits for a free worker{behind}.")


def _for_its_time(info: JobInfo, stored: StoredJob) -> Waiting:
    last = info.story[-1] if info.story else None
    if (stored.job.history or NO_HISTORY).first_deferred_at:
        reason = "A worker didn't know its task or its arguments, so it waits for one that does."
        return Waiting("deferred", reason)
    if last and last.kind == "waited":
        return Waiting("sleep", f"It sleeps, {last.detail}.")
    if last and last.kind == "snoozed":
        return Waiting("snooze", "It has snoozed itself.")
    if last and last.kind == "failed":
        return Waiting("retry", f"Attempt {last.attempt} failed, and it waits to be retried.")
    if info.task in registry and registry[info.task].declared.get("debounce"):
        return Waiting("delay", "Its task is debounced, so it waits for the calls to stop.")
    return Waiting("delay", "It was sent with a delay.")


def _for_steps(info: JobInfo, missing: int) -> Waiting:
    steps = lookup.workflow(info).steps
    earlier = [it for it in steps if info.id in it.successors and it.state not in _OVER]
    earlier.sort(key=lambda step: step.state != "dead")
    reason = f"It waits for {counted(missing, 'earlier step')} of its workflow"
    if earlier:
        named = ", ".join(f"{step.task} ({step.state})" for step in earlier[:3])
        reason += f": {named}{' and others' * (missing > 3)}"
    return Waiting("step", f"{reason}.", tuple(step.id for step in earlier[:_MAX_NAMED]))


def _for_limit(inspector: QueueInspector, hold: Hold, limiter: Limiter) -> Waiting:
    holders = tuple(holder.decode(errors="replace") for holder in hold.holders)
    behind = f", behind {counted(hold.ahead, 'job')}" if hold.ahead else ""
    if limiter.ordered:
        reason = f"Another job has its key, and it waits for its turn{behind}."
        if any(inspector.find(inspector.dead(), holder) for holder in holders):
            reason = f"A dead job has its key. It waits until that is retried or deleted{behind}."
        return Waiting("turn", reason, holders)
    if limiter.batch:
        return Waiting("batch", f"It waits for {words_for(limiter)} to fill.")
    return Waiting("limit", f"It is held by {words_for(limiter)}{behind}.", holders)
