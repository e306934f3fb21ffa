"""Calls a job's task function with the job's arguments."""

import asyncio
import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from types import CoroutineType
from typing import Any, NoReturn

from redis_tasks.errors import InvalidArguments
from redis_tasks.execution import batches
from redis_tasks.execution.attempt import RETURNED, Attempt, current_attempt
from redis_tasks.tasks.results import read_failure
from redis_tasks.tasks.signature import Arguments
from redis_tasks.tasks.spec import ResolvedTask, TaskSpec

_running_loop: Callable[[], object] = asyncio._get_running_loop
# If a plain decorator returns its coroutine this quickly, the task's jobs go to the event loop and
# hold no thread. The jobs of a slower decorator stay on threads, where it can be interrupted.
_QUICK_DECORATOR = 0.1
_DOLLAR = ord("$")  # searching for one byte is far faster than searching for two


class IncompatibleJob(Exception):
    """The job's arguments don't fit this release's task, though they might fit another's."""


def invoke(attempt: Attempt) -> None:
    """Call a plain task, and put its value in `attempt.result`."""
    task = attempt.task
    assert task is not None
    current_attempt.set(attempt)
    args, kwargs = _decode_arguments(attempt, task)
    if attempt.members and not args[0]:
        return
    try:
        result = task.spec.function(*args, **kwargs)
    finally:
        if attempt.forked:
            _exit_fork()
        # Playwright's sync API leaves a loop running, and Django's ORM refuses to work under one.
        if _running_loop():
            attempt.left_loop = True
            asyncio._set_running_loop(None)
    if type(result) is CoroutineType:  # the task is an `async def` under a plain decorator
        task.spec.is_async = time.monotonic() - attempt.started_at < _QUICK_DECORATOR
        attempt.on_loop = True
        result = attempt.context.run_coroutine(result)
    attempt.phase, attempt.result = RETURNED, result


async def ainvoke(attempt: Attempt) -> None:
    """Await an `async def` task, and put its value in `attempt.result`."""
    task = attempt.task
    assert task is not None
    current_attempt.set(attempt)
    args, kwargs = _decode_arguments(attempt, task)
    if attempt.members and not args[0]:
        return
    if task.spec.is_coroutine_function:
        try:
            result = await task.spec.function(*args, **kwargs)
        finally:
            if attempt.forked:
                _exit_fork()
    else:  # a plain decorator may block or use the ORM, so it runs in a thread
        offload = attempt.context.app.framework.offload
        result = await offload(partial(_call_decorator, task.spec, args, kwargs))
        result = await result if type(result) is CoroutineType else result
    attempt.phase, attempt.result = RETURNED, result


def drop_library_frames(error: BaseException) -> None:
    """Make the error's traceback begin in the task."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code not in (invoke.__code__, ainvoke.__code__):
        entry = entry.tb_next
    if entry and entry.tb_next:
        error.__traceback__ = entry.tb_next


def _decode_arguments(attempt: Attempt, task: ResolvedTask) -> Arguments:
    if attempt.members:
        return (_decode_items(attempt, task),), {}
    job, body = attempt.job, attempt.arguments or attempt.body
    try:
        if job.control and job.control.is_failure_callback:
            return (read_failure(job.args),), {}
        may_have_tags = _DOLLAR in body and b'"$' in body
        return task.signature.decode(job.args, may_have_tags)
    except InvalidArguments as error:
        raise IncompatibleJob(str(error)) from None


def _decode_items(batch: Attempt, task: ResolvedTask) -> list[Any]:
    """Return a batch's items. A job whose item doesn't fit is left out, with its error."""
    items = []
    for member in batches.begin(batch):
        try:
            args, kwargs = _decode_arguments(member, task)
            items.append(args[0] if args else next(iter(kwargs.values())))
        except IncompatibleJob as error:
            member.result = IncompatibleJob(str(error))  # this copy refers to no frame
    return items


def _call_decorator(spec: TaskSpec, args: Any, kwargs: Any) -> Any:
    started = time.monotonic()
    try:
        return spec.function(*args, **kwargs)
    finally:
        spec.is_async = time.monotonic() - started < _QUICK_DECORATOR


def _exit_fork() -> NoReturn:
    """End a process that a job has forked. If it left the task, it would go on as a worker."""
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
