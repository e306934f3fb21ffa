"""Decides who is to blame among the jobs of a process that has died."""

from collections.abc import Callable

from redis_tasks.errors import JobTimeout, Requeue
from redis_tasks.execution import transitions
from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.quarantine import Crash
from redis_tasks.protocol.commands import Settlement
from redis_tasks.utils.clock import now_ms
from redis_tasks.worker.common.slot_table import SlotState
from redis_tasks.worker.supervisor.children import ChildExit


def settle_orphans(
    queue: str,
    child_exit: ChildExit | None,
    read_progress: Callable[[list[str]], list[str]],
    runs: list[Attempt],
) -> None:
    """Give each job a verdict. Without `death`, all that is known is that a lease ran out."""
    for run in runs:
        run.queue, run.elapsed = queue, 0.0  # it may have started
    jobs = transitions.decode_and_resolve(runs)
    crash = child_exit.crash if child_exit and child_exit.running else None
    crash = crash or Crash(child_exit.crash.cause if child_exit else "went silent", len(jobs))
    saved = read_progress([run.job.id for run in jobs]) if jobs else []
    for run, progress in zip(jobs, saved, strict=True):
        run.settlement = transitions.safely(_verdict, run, child_exit, crash, progress)


def _verdict(run: Attempt, child_exit: ChildExit | None, crash: Crash, progress: str) -> Settlement:
    if child_exit is None:
        return transitions.after_crash(run, crash, progress)
    row = next((row for row in child_exit.running if row.is_for(run.job.id)), None)
    if row and row.state == SlotState.CANCELLED:
        return transitions.cancelled(run)
    if row and child_exit.planned:
        if row.state == SlotState.IN_DOUBT:
            run.rivals = sum(other.state == SlotState.IN_DOUBT for other in child_exit.running)
        overdue = row.state in (SlotState.TIMED_OUT, SlotState.IN_DOUBT)
        return transitions.after_error(run, JobTimeout() if overdue else Requeue(), now_ms())
    if row or not (child_exit.planned or child_exit.running):
        return transitions.after_crash(run, crash, progress)
    return transitions.requeue(run)
