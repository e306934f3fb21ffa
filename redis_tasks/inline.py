"""Runs one job in the calling thread, as a worker would, for `EAGER` and the test helpers."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

from redis_tasks import verdicts
from redis_tasks.errors import InvalidArguments, JobFailed, Retry, Snooze
from redis_tasks.middleware import invokers
from redis_tasks.run import Misfit, Run

MOST_SNOOZES = 100  # no time passes here, so a job that waits for something would never end


def run_here(run: Run, now: int) -> BaseException | None:
    """Give a recognized job its verdict. Returns the failure that its caller should see."""
    run.verdict = verdicts.before_start(run, now)
    if run.task is None:
        return JobFailed("UnknownTask", f"no task is named {run.job.task!r}. Is it imported?")
    if run.verdict:
        return None
    started = time.monotonic()
    try:
        Context().run(_call, run)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        run.elapsed = time.monotonic() - started
        run.verdict = verdicts.after_error(run, error, now)
        if isinstance(error, Misfit):
            return InvalidArguments(*error.args)
        steered = isinstance(error, Retry | Snooze) and not run.verdict.step.bury
        return None if steered or isinstance(error, run.options.throws) or not run.failed else error
    run.elapsed = time.monotonic() - started
    run.verdict = verdicts.after_success(run)
    grave = run.verdict.step.bury
    return JobFailed("InvalidResult", grave.error) if grave else None


def _call(run: Run) -> None:
    integration = run.host.integration
    invoke, ainvoke = invokers(integration)
    if not (run.task and run.task.is_async):
        integration.run(invoke, run)
        return
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # this thread's loop is busy with our caller
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(_call, run).result()
    asyncio.run(integration.arun(ainvoke, run))
