"""Runs one job in the calling thread, as a worker would, for `EAGER` and the test helpers."""

import asyncio
import time
from contextvars import Context

from msgspec.json import decode

from redis_tasks.errors import InvalidArguments, JobFailed, Retry, Snooze
from redis_tasks.execution import advice, transitions
from redis_tasks.execution.attempt import Attempt, IncompatibleJob
from redis_tasks.execution.executor import invokers
from redis_tasks.protocol.message import Error
from redis_tasks.tasks.registry import registry

MAX_WAITS = 100  # no time passes here, so a job that waits for something would never end


def endless(run: Attempt) -> JobFailed:
    reason = f"{run.job.task} has been snoozed, or sent again for later, {MAX_WAITS} times"
    return JobFailed("Endless", f"{reason}. No time passes for it here")


def decode_one(run: Attempt) -> bool:
    """A worker imports every task first, which a process that only sends hasn't done."""
    if (readable := transitions.decode_one(run)) and run.task is None:
        run.host.app.import_tasks()
        transitions.decode_one(run)
    return readable


def run_here(run: Attempt, now: int) -> BaseException | None:
    """Give a recognized job its verdict. Returns the failure that its caller should see."""
    run.settlement = transitions.before_start(run, now)
    if run.task is None:
        return JobFailed("UnknownTask", advice.for_unknown_task(run.job.task, registry))
    if run.settlement:
        return None
    started = time.monotonic()
    try:
        _call_outside_any_loop(run)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        run.elapsed = time.monotonic() - started
        run.settlement = transitions.after_error(run, error, now)
        if isinstance(error, IncompatibleJob):
            return InvalidArguments(*error.args)
        steered = isinstance(error, Retry | Snooze) and not run.settlement.ops.dead_letter
        return None if steered or isinstance(error, run.options.throws) or not run.failed else error
    run.elapsed = time.monotonic() - started
    run.settlement = transitions.after_success(run)
    dead_letter = run.settlement.ops.dead_letter
    return (
        JobFailed("InvalidResult", decode(dead_letter.error, type=Error).message)
        if dead_letter
        else None
    )


def _call_outside_any_loop(run: Attempt) -> None:
    """A caller's loop couldn't serve the job, nor would Django let the ORM run in it."""
    if asyncio._get_running_loop():
        run.host.app.framework.block_on(lambda: Context().run(_call, run))
    else:
        Context().run(_call, run)


def _call(run: Attempt) -> None:
    app = run.host.app
    invoke, ainvoke = invokers(app)
    if run.task and run.task.spec.is_async:
        asyncio.run(app.framework.inline_scope().arun(ainvoke, run))
    else:
        app.framework.inline_scope().run(invoke, run)
