"""Decides who is to blame among the jobs of a process that has died."""

from collections.abc import Callable
from typing import NamedTuple

from redis_tasks.errors import HandBack, JobTimeout
from redis_tasks.execution import transitions
from redis_tasks.execution.attempt import Run
from redis_tasks.execution.quarantine import Crash
from redis_tasks.protocol.commands import Verdict
from redis_tasks.protocol.message import now_ms
from redis_tasks.worker.common.slot_table import Row, State


class Death(NamedTuple):
    """The end of one of our own children."""

    consumer: str
    crash: Crash
    planned: bool  # it left in good order, or we killed it
    running: list[Row]
    unacknowledged: int
    time: float


def judge(
    queue: str,
    death: Death | None,
    read_progress: Callable[[list[str]], list[str]],
    runs: list[Run],
) -> None:
    """Give each job a verdict. Without `death`, all that is known is that a lease ran out."""
    for run in runs:
        run.queue, run.elapsed = queue, 0.0  # it may have started
    jobs = transitions.recognize_all(runs)
    crash = death.crash if death and death.running else None
    crash = crash or Crash(death.crash.cause if death else "went silent", len(jobs))
    saved = read_progress([run.job.id for run in jobs]) if jobs else []
    for run, progress in zip(jobs, saved, strict=True):
        run.verdict = transitions.safely(_verdict, run, death, crash, progress)


def _verdict(run: Run, death: Death | None, crash: Crash, progress: str) -> Verdict:
    if death is None:
        return transitions.after_crash(run, crash, progress)
    row = next((row for row in death.running if row.is_for(run.job.id)), None)
    if row and row.state == State.CANCELLED:
        return transitions.cancelled(run)
    if row and death.planned:
        if row.state == State.IN_DOUBT:
            run.rivals = sum(other.state == State.IN_DOUBT for other in death.running)
        overdue = row.state in (State.TIMED_OUT, State.IN_DOUBT)
        return transitions.after_error(run, JobTimeout() if overdue else HandBack(), now_ms())
    if row or not (death.planned or death.running):
        return transitions.after_crash(run, crash, progress)
    return transitions.hand_back(run)
