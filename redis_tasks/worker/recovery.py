"""Decides who is to blame among the jobs of a process that has died."""

from collections.abc import Callable
from typing import NamedTuple

from redis_tasks import verdicts
from redis_tasks.broker.messages import Verdict
from redis_tasks.envelope import now_ms
from redis_tasks.errors import HandBack, JobTimeout
from redis_tasks.run import Run
from redis_tasks.suspects import Crash
from redis_tasks.worker.board import Row, State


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
    jobs = verdicts.recognize_all(runs)
    crash = death.crash if death and death.running else None
    crash = crash or Crash(death.crash.cause if death else "went silent", len(jobs))
    saved = read_progress([run.job.id for run in jobs]) if jobs else []
    for run, progress in zip(jobs, saved, strict=True):
        run.verdict = verdicts.safely(_verdict, run, death, crash, progress)


def _verdict(run: Run, death: Death | None, crash: Crash, progress: str) -> Verdict:
    if death is None:
        return verdicts.after_crash(run, crash, progress)
    row = next((row for row in death.running if row.is_for(run.job.id)), None)
    if row and row.state == State.CANCELLED:
        return verdicts.cancelled(run)
    if row and death.planned:
        if row.state == State.IN_DOUBT:
            run.rivals = sum(other.state == State.IN_DOUBT for other in death.running)
        overdue = row.state in (State.TIMED_OUT, State.IN_DOUBT)
        return verdicts.after_error(run, JobTimeout() if overdue else HandBack(), now_ms())
    if row or not (death.planned or death.running):
        return verdicts.after_crash(run, crash, progress)
    return verdicts.hand_back(run)
