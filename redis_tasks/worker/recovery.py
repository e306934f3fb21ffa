"""Decides who is to blame among the jobs of a process that has died."""

from typing import NamedTuple

from redis_tasks import verdicts
from redis_tasks.broker.messages import Verdict
from redis_tasks.envelope import now_ms
from redis_tasks.errors import HandBack, JobTimeout
from redis_tasks.run import Run
from redis_tasks.worker.board import Row


class Death(NamedTuple):
    """The end of one of our own children."""

    consumer: str
    cause: str
    planned: bool  # it left in good order, or we killed it
    solo: bool
    running: list[Row]
    unacknowledged: int
    time: float


def judge(queue: str, death: Death | None, runs: list[Run]) -> None:
    """Give each job a verdict. Without `death`, all that is known is that a lease ran out."""
    for run in runs:
        run.queue, run.elapsed = queue, 0.0  # it may have started
        if verdicts.recognize(run):
            run.verdict = _verdict(run, death)


def _verdict(run: Run, death: Death | None) -> Verdict:
    if death is None:
        return verdicts.after_crash(run, "went silent")
    row = next((row for row in death.running if row.is_for(run.job.id)), None)
    if row and row.cancelled:
        return verdicts.cancelled(run)
    if row and death.planned:
        reason = JobTimeout() if row.deadline < death.time else HandBack()
        return verdicts.after_error(run, reason, now_ms())
    if row or not (death.planned or death.running):
        return verdicts.after_crash(run, death.cause, alone=death.solo)
    return verdicts.hand_back(run)
