"""Runs an admitted job, and gives it its outcome. Threads, coroutines and inline runs share this.

From the outside in, a task is wrapped in an empty `contextvars` context, Sentry's scope, the
caller's guard, the framework's scope, the context that its job carries, and the `around_run`
middleware.
"""

import logging
import time
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import Any

from redis_tasks.app.application import App
from redis_tasks.app.propagation import restore
from redis_tasks.app.scope import JobScope
from redis_tasks.errors import Interrupt, JobTimeout, Retry, Snooze
from redis_tasks.execution import batches, classify
from redis_tasks.execution.attempt import FINISHED, RETURNED, RUNNING, Attempt, current_attempt
from redis_tasks.execution.current import RunningJob
from redis_tasks.execution.invoke import ainvoke, invoke
from redis_tasks.execution.outcome import PLAIN_SUCCESS, Outcome
from redis_tasks.execution.quarantine import Crash
from redis_tasks.execution.reporting import Watcher, log_job, log_outcome
from redis_tasks.protocol.message import TRACE

# `guard(scope, call, attempt)` runs `scope(call, attempt)`, and returns what that raised, if
# anything. The job can be interrupted only inside its guard.
Guard = Callable[[Any, Any, Attempt], BaseException | None]
AsyncGuard = Callable[[Any, Any, Attempt], Awaitable[BaseException | None]]


class Executor:
    def __init__(self, app: App, scope: JobScope) -> None:
        self.scope, self._offload = scope, app.framework.offload
        self._in_scope, self._in_async_scope = scope.run, scope.arun
        self._new_context: Callable[[], Context] = Context
        self._middleware = app.hooks.around_run
        self._propagators = [each for each in app.hooks.propagators if each.name != TRACE]
        is_wrapped = self._middleware or self._propagators
        self._invoke = self._invoke_in_middleware if is_wrapped else invoke
        self._ainvoke = self._ainvoke_in_middleware if is_wrapped else ainvoke

    def run(self, attempt: Attempt, guard: Guard) -> Outcome:
        """Run a plain job in the calling thread. The caller has set `attempt.started_at`."""
        attempt.phase = RUNNING
        job, variables = attempt.job, self._new_context()
        error = variables.run(guard, self._in_scope, self._invoke, attempt)
        is_plain = not (job.control or job.history or job.detached or attempt.outcome_hooks)
        if error is None and is_plain and attempt.state is None:
            # Most jobs end here. This only saves time: `conclude` leads to the same ACK.
            attempt.elapsed = monotonic() - attempt.started_at
            attempt.outcome, attempt.phase, attempt.result = PLAIN_SUCCESS, FINISHED, None
            return PLAIN_SUCCESS
        outcome = variables.run(self.conclude, attempt, error)
        if attempt.outcome_hooks:
            hooks = self._hooks_of(attempt, outcome, error)
            _after_hooks(attempt, variables.run(guard, self._in_scope, hooks, attempt))
            del hooks
        attempt.result = None
        del error  # its traceback refers to this frame, and the cycle would keep the job in memory
        return outcome

    async def arun(self, attempt: Attempt, guard: AsyncGuard) -> Outcome:
        """Like `run`, for an `async def` job. The caller gives it a task with an empty context."""
        attempt.phase, attempt.on_loop = RUNNING, True
        job, error = attempt.job, await guard(self._in_async_scope, self._ainvoke, attempt)
        is_plain = not (job.control or job.history or job.detached or attempt.outcome_hooks)
        if error is None and is_plain and attempt.state is None:  # this is the shortcut of `run`
            attempt.elapsed = monotonic() - attempt.started_at
            attempt.outcome, attempt.phase, attempt.result = PLAIN_SUCCESS, FINISHED, None
            return PLAIN_SUCCESS
        outcome = self.conclude(attempt, error)
        if attempt.outcome_hooks:
            hooks = partial(self._in_thread, self._hooks_of(attempt, outcome, error))
            _after_hooks(attempt, await guard(self._in_async_scope, hooks, attempt))
            del hooks
        attempt.result = None
        del error
        return outcome

    def conclude(self, attempt: Attempt, error: BaseException | None) -> Outcome:
        """Decide and log the outcome of a job that has returned, or has raised `error`."""
        attempt.elapsed = monotonic() - attempt.started_at
        if error is not None:
            error = self._cause(attempt, error)
            if isinstance(error, Interrupt) and attempt.phase is RETURNED:
                error = None  # the interrupt came too late, during the framework's clean-up
        if not attempt.members:
            return _decide(attempt, error)
        outcome = PLAIN_SUCCESS
        for member, its_error in batches.errors_of(attempt, error).items():
            member.result, member.stall_suspects = None, attempt.stall_suspects
            if its_error is None and not (member.job.history or _is_watched(member)):
                member.outcome = PLAIN_SUCCESS
            elif (decided := _decide(member, its_error)).is_failure:
                outcome = decided
        attempt.outcome, attempt.phase = outcome, FINISHED
        return outcome

    def _cause(self, attempt: Attempt, error: BaseException) -> BaseException:
        """Return the job's interrupt if `error` is only a side effect of it, and else `error`."""
        if not attempt.interrupt or isinstance(error, Interrupt | Retry | Snooze):
            return error
        interrupt = attempt.interrupt()
        if isinstance(error, CancelledError):  # this is how a coroutine is interrupted
            return interrupt.with_traceback(error.__traceback__)
        # A library that is interrupted in mid-call may fail to clean up. After a timeout the job
        # fails in any case, so its own error is kept unless a cancelled query explains it.
        if attempt.interrupt is JobTimeout and not self.scope.is_database_error(error):
            return error
        interrupt.__cause__ = error
        return interrupt

    def _hooks_of(
        self, attempt: Attempt, outcome: Outcome, error: BaseException | None
    ) -> Callable[[Attempt], None]:
        """Return a function that calls the attempt's outcome hooks."""
        cause = None if error is None else self._cause(attempt, error)
        hooks, attempt.outcome_hooks = attempt.outcome_hooks, ()  # a hook may refer to the attempt

        def call_all(_: Attempt) -> None:
            self._restore(attempt)
            for hook in hooks:
                hook(outcome, cause)

        return call_all

    async def _in_thread(self, call: Callable[[Attempt], None], attempt: Attempt) -> None:
        await self._offload(partial(call, attempt))

    def _restore(self, attempt: Attempt) -> None:
        """Give the job the context that it carries."""
        current_attempt.set(attempt)
        if carried := attempt.job.carried:
            restore(self._propagators, carried)

    @contextmanager
    def _around_run(self, attempt: Attempt) -> Iterator[None]:
        with ExitStack() as stack:
            for hook in self._middleware:
                stack.enter_context(hook(RunningJob(attempt)))
            yield

    def _invoke_in_middleware(self, attempt: Attempt) -> None:
        self._restore(attempt)
        if not self._middleware:
            return invoke(attempt)
        with self._around_run(attempt):
            invoke(attempt)

    async def _ainvoke_in_middleware(self, attempt: Attempt) -> None:
        current_attempt.set(attempt)
        if carried := attempt.job.carried:
            for each in self._propagators:
                if each.blocks and each.name in carried:
                    await self._offload(partial(restore, [each], carried))
                else:
                    restore([each], carried)
        with self._around_run(attempt):
            await ainvoke(attempt)


class WatchedExecutor(Executor):
    """Keeps each attempt inside a monitor's scope until it has its outcome."""

    def __init__(self, app: App, scope: JobScope, watch: Watcher) -> None:
        super().__init__(app, scope)
        self._watch, self._new_context = watch, copy_context

    def run(self, attempt: Attempt, guard: Guard) -> Outcome:
        return Context().run(self._run_watched, attempt, guard)

    def _run_watched(self, attempt: Attempt, guard: Guard) -> Outcome:
        with self._watch(attempt):
            return super().run(attempt, guard)

    async def arun(self, attempt: Attempt, guard: AsyncGuard) -> Outcome:
        with self._watch(attempt):
            return await super().arun(attempt, guard)


def _decide(attempt: Attempt, error: BaseException | None) -> Outcome:
    try:
        if error is None:
            outcome = classify.after_return(attempt)
        else:
            outcome = classify.after_error(attempt, error)
    except BaseException as problem:
        outcome, error = _after_failing_to_classify(attempt, problem), None
    log_outcome(attempt, outcome, error)
    attempt.outcome, attempt.phase = outcome, FINISHED
    return outcome


def _is_watched(attempt: Attempt) -> bool:
    """Return whether the job's success must be recorded, or passed on."""
    control = attempt.control
    return bool(control.ttl or control.successors or control.inputs or attempt.job.detached)


def _after_failing_to_classify(attempt: Attempt, problem: BaseException) -> Outcome:
    """Count the failure as a crash, so that the job runs again but can't do so for ever."""
    log_job(logging.ERROR, attempt, "ended in a way that can't be recorded", problem)
    time.sleep(1)
    crash = Crash("couldn't record how it ended", isolated=True)
    return classify.after_crash(attempt, crash, attempt.history.progress)


def _after_hooks(attempt: Attempt, error: BaseException | None) -> None:
    """Count the hooks' time as the job's, and log what a hook has raised. The outcome stands."""
    attempt.elapsed = monotonic() - attempt.started_at
    if isinstance(error, Exception):
        log_job(logging.ERROR, attempt, "has an outcome hook that failed", error)
