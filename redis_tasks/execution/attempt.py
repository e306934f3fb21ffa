"""One attempt at a job: calling its task, in a worker or in a test alike."""

import asyncio
import os
import sys
import time
import traceback
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from functools import partial
from types import CoroutineType
from typing import Any, NoReturn

from redis_tasks.app.application import App
from redis_tasks.broker.consumer import Delivery
from redis_tasks.config.options import Options
from redis_tasks.errors import Interrupt, InvalidArguments
from redis_tasks.protocol.message import (
    NO_CONTROL,
    NO_HISTORY,
    AttemptHistory,
    JobControl,
    JobMessage,
)
from redis_tasks.tasks.results import read_failure
from redis_tasks.tasks.signature import Arguments
from redis_tasks.tasks.spec import ResolvedTask

BLANK = JobMessage("")
_DEFAULTS = Options()
_running_loop: Callable[[], object] = asyncio._get_running_loop
# While a plain decorator returns its coroutine this quickly, the task's jobs go to the event loop
# and hold no thread. A slower one keeps them on the threads, where it can be interrupted.
_QUICK_DECORATOR = 0.1
_DOLLAR = ord("$")  # one byte is found far faster than two


class IncompatibleJob(Exception):
    """This code can't run the job, though an older or newer release might."""


class AttemptContext:
    """Where the jobs of one queue are being run."""

    def __init__(self, app: App, queue: str, name: str) -> None:
        self.app, self.queue, self.name = app, queue, name
        self.stopping = False

    def restart_timeout(self, run: "Attempt") -> None:
        """Only a worker has deadlines."""

    def seconds_running(self, run: "Attempt") -> float:
        return 0.0

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Run what a plain job has returned, and wait for its result."""
        return asyncio.run(self.app.framework.inline_scope().await_for_thread(coroutine))


class Attempt(Delivery):
    queue: str = ""
    host: Any = None
    claimed_at: int = 0  # by Redis's clock, in milliseconds
    elapsed: float = -1.0  # negative: it certainly didn't start
    lost: bool = False  # another worker has it now
    state: dict[str, Any] | None = None  # what it has read of its cursor and steps
    job: JobMessage = BLANK
    task: ResolvedTask | None = None
    options: Options = _DEFAULTS
    returned: bool = False
    succeeded: bool = False
    failed: bool = False
    result: Any = None
    interrupt: type[Interrupt] | None = None
    rivals: int = 0  # its time ran out while one of this many jobs held up the others
    superseded: bool = False  # a later call of its debounced task has started
    on_loop: bool = False  # its code runs on the event loop
    forked: bool = False  # this process is one that the job has forked
    left_loop: bool = False  # it left an event loop running, so its thread can't serve another job

    @property
    def history(self) -> AttemptHistory:
        return self.job.history or NO_HISTORY

    @property
    def control(self) -> JobControl:
        return self.job.control or NO_CONTROL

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


current_attempt: ContextVar[Attempt | None] = ContextVar("redis_tasks.run", default=None)


def _arguments(run: Attempt, task: ResolvedTask) -> Arguments:
    job, body = run.job, run.body
    try:
        if job.control and job.control.is_failure_callback:
            return (read_failure(job.args),), {}
        return task.signature.decode(job.args, _DOLLAR in body and b'"$' in body)
    except InvalidArguments as error:
        raise IncompatibleJob(str(error)) from None


def invoke(run: Attempt) -> None:
    task = run.task
    assert task is not None
    current_attempt.set(run)
    args, kwargs = _arguments(run, task)
    try:
        result = task.spec.function(*args, **kwargs)
    finally:
        if run.forked:
            _exit_fork()
        if _running_loop():  # Playwright's sync API leaves one, and Django refuses to work under it
            run.left_loop = True
            asyncio._set_running_loop(None)
    if type(result) is CoroutineType:  # an `async def` under a plain decorator
        task.spec.is_async = run.host.seconds_running(run) < _QUICK_DECORATOR
        run.on_loop = True
        result = run.host.run_coroutine(result)
    run.returned, run.result = True, result


async def ainvoke(run: Attempt) -> None:
    task = run.task
    assert task is not None
    current_attempt.set(run)
    args, kwargs = _arguments(run, task)
    if task.spec.is_coroutine_function:
        try:
            result = await task.spec.function(*args, **kwargs)
        finally:
            if run.forked:
                _exit_fork()
    else:  # the plain decorator may block, or use the ORM
        result = await run.host.app.framework.offload(partial(_call_decorator, task, args, kwargs))
        result = await result if type(result) is CoroutineType else result
    run.returned, run.result = True, result


def _call_decorator(task: ResolvedTask, args: Any, kwargs: Any) -> Any:
    started = time.monotonic()
    try:
        return task.spec.function(*args, **kwargs)
    finally:
        task.spec.is_async = time.monotonic() - started < _QUICK_DECORATOR


def _exit_fork() -> NoReturn:
    """End a process that a job has forked as it leaves the task, or it would go on as a worker."""
    error, code = sys.exception(), 0
    try:
        if isinstance(error, SystemExit):
            code = error.code if isinstance(error.code, int) else int(bool(error.code))
        elif error:
            code = 1
            traceback.print_exception(error)
        sys.stdout.flush()
    finally:
        os._exit(code)
