"""Puts the `around_run` hooks of `MIDDLEWARE` around a job, if there are any."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager

from redis_tasks.app.application import App
from redis_tasks.execution.attempt import Attempt, ainvoke, current_attempt, invoke
from redis_tasks.execution.current import RunningJob


def invokers(
    app: App,
) -> tuple[Callable[[Attempt], None], Callable[[Attempt], Awaitable[None]]]:
    """What to call for a plain task, and for an `async def` one."""
    if not (hooks := app.hooks.around_run):
        return invoke, ainvoke

    @contextmanager
    def around(run: Attempt) -> Iterator[None]:
        current_attempt.set(run)
        with ExitStack() as stack:
            for hook in hooks:
                stack.enter_context(hook(RunningJob(run)))
            yield

    def wrapped(run: Attempt) -> None:
        with around(run):
            invoke(run)

    async def awrapped(run: Attempt) -> None:
        with around(run):
            await ainvoke(run)

    return wrapped, awrapped
