"""Runs one job in the calling thread, as a worker would. EAGER and the test helpers use this."""

import asyncio
import time
from contextvars import Context
from functools import partial
from typing import Any

from redis_tasks.errors import InvalidArguments, JobFailed, PartialFailure, Retry
from redis_tasks.execution import advice, batches, reporting
from redis_tasks.execution.admission import admit, decode_and_resolve
from redis_tasks.execution.attempt import Attempt, AttemptContext
from redis_tasks.execution.executor import Executor, WatchedExecutor
from redis_tasks.execution.invoke import IncompatibleJob
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.execution.transitions import settle
from redis_tasks.tasks.registry import registry

MAX_WAITS = 100  # no time passes inline, so a job that waits for something would never end


def endless(attempt: Attempt) -> JobFailed:
    """Return the error for a job that has reached MAX_WAITS."""
    reason = f"{attempt.job.task} has been snoozed, or sent again for later, {MAX_WAITS} times"
    return JobFailed("Endless", f"{reason}. No time passes for it here")


def decode_inline(attempt: Attempt, context: AttemptContext, now: int) -> list[Attempt]:
    """Like `decode_and_resolve`, but import the app's tasks if needed, as a worker has done."""
    readable = decode_and_resolve([attempt], context, now, strict=True)
    if readable and attempt.task is None:
        context.app.import_tasks()
        return decode_and_resolve(readable, context, now, strict=True)
    return readable


def run_inline(*attempts: Attempt) -> list[tuple[Attempt, BaseException]]:
    """Admit, run and settle decoded jobs. Return the exceptions that the caller should see.

    A job that is cancelled or has expired doesn't run, and so has no exception.
    """
    admitted = admit(list(attempts))
    failures: list[tuple[Attempt, BaseException]] = [
        (each, JobFailed("UnknownTask", advice.for_unknown_task(each.job.task, registry)))
        for each in attempts
        if each.task is None and not each.revoked
    ]
    for attempt in (*admitted.plain, *admitted.asynchronous):
        guard = _Guard()
        watch = reporting.monitor.watcher() if reporting.monitor else None
        run = partial(_run, attempt, guard, attempt in admitted.asynchronous, watch)
        # The caller's event loop can't serve the job, and Django's ORM wouldn't run inside it.
        attempt.context.app.framework.block_on(run) if asyncio._get_running_loop() else run()
        settle(members := batches.unpack([attempt]))
        for position, member in enumerate(members):
            if isinstance(error := guard.errors[0], PartialFailure) and attempt.members:
                error = error.errors.get(position)
            is_allowed = bool(member.control.fallbacks)  # the workflow deals with its failure
            if member.outcome and not is_allowed and (failure := _failure(member.outcome, error)):
                failures.append((member, failure))
    return failures


class _Guard:
    """Catches everything but Ctrl-C, and keeps it for the caller. Nothing interrupts inline."""

    def __init__(self) -> None:
        self.errors: list[BaseException | None] = []  # the first is the task's

    def call(self, scope: Any, call: Any, attempt: Attempt) -> BaseException | None:
        try:
            scope(call, attempt)
            self.errors.append(None)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.errors.append(error)
        return self.errors[-1]

    async def acall(self, scope: Any, call: Any, attempt: Attempt) -> BaseException | None:
        try:
            await scope(call, attempt)
            self.errors.append(None)
        except BaseException as error:
            task = asyncio.current_task()  # `asyncio.run` turns Ctrl-C into a cancellation
            if isinstance(error, KeyboardInterrupt) or (task and task.cancelling()):
                raise
            self.errors.append(error)
        return self.errors[-1]


def _run(
    attempt: Attempt, guard: _Guard, is_async: bool, watch: reporting.Watcher | None
) -> Outcome:
    app = attempt.context.app
    scope = app.framework.inline_scope()
    executor = WatchedExecutor(app, scope, watch) if watch else Executor(app, scope)
    attempt.started_at = time.monotonic()
    if is_async:
        return Context().run(asyncio.run, executor.arun(attempt, guard.acall))
    return executor.run(attempt, guard.call)


def _failure(outcome: Outcome, error: BaseException | None) -> BaseException | None:
    if isinstance(error, IncompatibleJob):
        return InvalidArguments(*error.args)
    if outcome.kind is Kind.DEAD and outcome.error and error is None:
        return JobFailed(outcome.error.type, outcome.error.message)  # the result can't be stored
    if outcome.kind is Kind.DEAD or (outcome.kind is Kind.RETRY and not isinstance(error, Retry)):
        return error
    return None
