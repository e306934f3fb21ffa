"""Decides the outcomes of the jobs that a dead process has left in its processing list."""

from collections.abc import Callable, Iterator, Sequence

from redis_tasks.errors import JobTimeout, Requeue
from redis_tasks.execution import classify
from redis_tasks.execution.admission import decode_and_resolve
from redis_tasks.execution.attempt import CLAIMED, RUNNING, Attempt, AttemptContext
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.execution.quarantine import Crash
from redis_tasks.execution.transitions import settle_as, settle_as_unreadable
from redis_tasks.utils.clock import now_ms
from redis_tasks.worker.common.slot_table import SlotRecord, SlotState
from redis_tasks.worker.common.start_log import digest
from redis_tasks.worker.supervisor.children import ChildExit


def settle_orphans(
    context: AttemptContext,
    child_exit: ChildExit | None,
    read_progress: Callable[[list[str]], list[str]],
    orphans: list[Attempt],
) -> None:
    """Settle each job. `child_exit` is None if all that is known is that a lease ran out."""
    for attempt in orphans:
        attempt.phase = RUNNING  # any of them may have started
    attempts = decode_and_resolve(orphans, context, now_ms())
    if child_exit and child_exit.running:
        crash = child_exit.crash
    else:  # nobody knows which jobs were running, so they are all suspected
        crash = Crash(child_exit.crash.cause if child_exit else "went silent", len(attempts))
    saved = read_progress([attempt.job.id for attempt in attempts]) if attempts else []
    records = dict(_records(attempts, child_exit.running)) if child_exit else {}
    for attempt, progress in zip(attempts, saved, strict=True):
        try:
            attempt.may_rerun = not attempt.forbids_rerun
            outcome = child_exit and _unless_crashed(attempt, records.get(attempt), child_exit)
            settle_as(attempt, outcome or classify.after_crash(attempt, crash, progress))
        except Exception as error:
            settle_as_unreadable(attempt, error)


def _records(
    attempts: list[Attempt], running: Sequence[SlotRecord]
) -> Iterator[tuple[Attempt, SlotRecord]]:
    """Yield each job that was running, with its record. A batch's names only its first job."""
    record, limiter, left = None, None, 0
    for attempt in attempts:
        if own := next((each for each in running if each.is_for(attempt.job.id)), None):
            record, limiter = own, attempt.control.limiter
            left = (limiter and limiter.batch) or 1
        if record and left and attempt.control.limiter == limiter:
            left -= 1
            yield attempt, record


def _unless_crashed(
    attempt: Attempt, record: SlotRecord | None, child_exit: ChildExit
) -> Outcome | None:
    """Return the outcome that the slot table shows, or None if the exit counts as a crash."""
    if record is None and not attempt.may_rerun:
        if -digest(attempt.job.id) in child_exit.starts:
            return Outcome(Kind.SUCCEEDED)
        if digest(attempt.job.id) in child_exit.starts:
            return None
        attempt.phase = CLAIMED
    if record is None:  # the job wasn't running; it is blamed only if no job was
        return classify.requeued(attempt) if child_exit.planned or child_exit.running else None
    if record.state == SlotState.CANCELLED:
        return Outcome(Kind.CANCELLED)
    if not child_exit.planned:
        return None
    if record.state == SlotState.IN_DOUBT:
        attempt.stall_suspects = sum(r.state == SlotState.IN_DOUBT for r in child_exit.running)
    overdue = record.state in (SlotState.TIMED_OUT, SlotState.IN_DOUBT)
    return classify.after_error(attempt, JobTimeout() if overdue else Requeue())
