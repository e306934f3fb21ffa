"""One attempt at a job: calling its task, in a worker or in a test alike."""

from contextvars import ContextVar
from types import CoroutineType
from typing import Any

from redis_tasks.arguments import Arguments
from redis_tasks.broker.consumer import Claim
from redis_tasks.envelope import NO_PAST, Envelope, Past
from redis_tasks.errors import Interrupt, InvalidArguments
from redis_tasks.options import Options
from redis_tasks.task import Task

BLANK = Envelope("")
_DEFAULTS = Options()


class Misfit(Exception):
    """This code can't run the job, though an older or newer release might."""


class Run(Claim):
    queue: str = ""
    job: Envelope = BLANK
    task: Task[..., Any, Any] | None = None
    options: Options = _DEFAULTS
    returned: bool = False
    succeeded: bool = False
    result: Any = None
    interrupt: type[Interrupt] | None = None

    @property
    def past(self) -> Past:
        return self.job.past or NO_PAST

    @property
    def retries(self) -> int:
        overrides = self.job.overrides
        return (
            overrides.retries
            if overrides and overrides.retries is not None
            else self.options.retries
        )

    @property
    def timeout(self) -> float | None:
        overrides = self.job.overrides
        if overrides and overrides.timeout is not None:
            return overrides.timeout or None
        return self.options.timeout


active_run: ContextVar[Run | None] = ContextVar("redis_tasks.run", default=None)


def _arguments(run: Run, task: Task[..., Any, Any]) -> Arguments:
    try:
        return task.signature.decode(run.job.args, b'"$' in run.body)
    except InvalidArguments as error:
        raise Misfit(str(error)) from None


def invoke(run: Run) -> None:
    task = run.task
    assert task is not None
    active_run.set(run)
    args, kwargs = _arguments(run, task)
    result = task.function(*args, **kwargs)
    if type(result) is CoroutineType:  # an `async def` under a plain decorator
        import asyncio

        result = asyncio.run(result)
    run.returned, run.result = True, result


async def ainvoke(run: Run) -> None:
    task = run.task
    assert task is not None
    active_run.set(run)
    args, kwargs = _arguments(run, task)
    run.result = await task.function(*args, **kwargs)
    run.returned = True
