"""`current_job()`: what a task can know about, and ask of, the job that it is running."""

from typing import Any

from redis_tasks.arguments import show
from redis_tasks.run import Run, active_run


class RunningJob:
    """Falsy in a plain call of the task."""

    def __init__(self, run: Run | None) -> None:
        self._live = run is not None
        self._run = run or Run(b"")

    def __bool__(self) -> bool:
        return self._live

    def __repr__(self) -> str:
        return f"<RunningJob {self.id or 'in a plain call'}>"

    @property
    def id(self) -> str:
        return self._run.job.id

    @property
    def task(self) -> str:
        return self._run.task.name if self._run.task else ""

    @property
    def queue(self) -> str:
        return self._run.queue

    @property
    def args(self) -> dict[str, Any]:
        task = self._run.task
        return task.signature.load(self._run.job.args) if task else {}

    @property
    def meta(self) -> dict[str, Any]:
        return show(self._run.job.meta)

    @property
    def attempt(self) -> int:
        return self._run.past.attempt

    @property
    def is_last_attempt(self) -> bool:
        return self.attempt > self._run.retries


def current_job() -> RunningJob:
    return RunningJob(active_run.get())
