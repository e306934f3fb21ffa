"""`Attempt`: all that a process knows about a job that it has claimed."""

import asyncio
import os
import socket
import time
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from enum import Enum, Flag, auto
from typing import Any, Protocol

from redis_tasks.app.application import App
from redis_tasks.app.framework import Framework
from redis_tasks.broker.consumer import Delivery
from redis_tasks.config.options import Options
from redis_tasks.errors import Interrupt
from redis_tasks.execution.outcome import Outcome
from redis_tasks.protocol.message import (
    NO_CONTROL,
    NO_HISTORY,
    AttemptHistory,
    JobControl,
    JobMessage,
)
from redis_tasks.tasks.spec import ResolvedTask
from redis_tasks.utils.clock import NEVER

# A hook gets the outcome, and the exception that led to it if there was one.
OutcomeHook = Callable[[Outcome, BaseException | None], None]
CoroutineRunner = Callable[[Coroutine[Any, Any, Any]], Any]

UNDECODED = JobMessage("")
_DEFAULT_OPTIONS = Options()


class Phase(Enum):
    """How far the job's own code has got. A job that never starts stays CLAIMED."""

    CLAIMED = auto()
    RUNNING = auto()  # also for the jobs of a dead process, which may have started
    RETURNED = auto()  # the task has returned, so an interrupt comes too late
    FINISHED = auto()  # the attempt has its outcome


# Looking up a member of an enum is slow in Python 3.11, and every job goes through these.
CLAIMED, RUNNING, RETURNED, FINISHED = Phase


class Revocation(Flag):
    """Why the process should no longer run a job that it has claimed."""

    CANCELLED = auto()
    LEASE_LOST = auto()  # the job was swept, and another worker may have it now


def worker_name(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


class AttemptContext:
    """What the attempts of one consumer on one queue have in common."""

    def __init__(
        self, app: App, queue: str, consumer: str, run_coroutine: CoroutineRunner | None = None
    ) -> None:
        self.app, self.queue, self.consumer = app, queue, consumer
        self.worker = worker_name(os.getpid())  # the history names it
        self.stopping = False  # the process starts no more jobs, and wants the running ones back
        # This runs a coroutine that a plain task has returned, and waits for its result.
        self.run_coroutine = run_coroutine or self._run_in_new_loop

    def _run_in_new_loop(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run(self.app.framework.inline_scope().await_for_thread(coroutine))


class Timer(Protocol):
    """Enforces the timeout of a running job. Only a worker has one."""

    def move_deadline(self, attempt: "Attempt", deadline: float) -> None: ...


_NO_CONTEXT = AttemptContext(App(Framework()), "", "")


class Attempt(Delivery, gc=False):
    """One try at a job. The fields are grouped by the thread that writes them.

    The garbage collector doesn't track it, which makes every job cheaper. So a field that can lead
    back to the attempt must be cleared, as the executor does with `result` and `outcome_hooks`.
    """

    # The fetcher sets these before the job starts.
    context: AttemptContext = _NO_CONTEXT
    claimed_at: int = 0  # by Redis's clock, in milliseconds
    job: JobMessage = UNDECODED
    task: ResolvedTask | None = None  # None if this process can't run the job
    start_by: float = NEVER  # until this time, the process is certain to have its lease
    time_limit: float = NEVER
    may_rerun: bool = True  # if False, the job is kept as dead rather than started again

    members: "list[Attempt] | None" = None  # if set, this stands for a batch, and isn't in Redis

    # The fetcher may set this at any time.
    revoked: Revocation | None = None

    # The job's own thread sets these.
    phase: Phase = CLAIMED
    timer: Timer | None = None
    start_entry: int = 0  # its place in the process's `StartLog`, if it may not be rerun
    started_at: float = 0.0  # by `time.monotonic()`
    elapsed: float = 0.0
    result: Any = None
    state: dict[str, Any] | None = None  # what the job has read of its cursor and inputs
    outcome_hooks: tuple[OutcomeHook, ...] = ()
    outcome: Outcome | None = None  # for a job that never starts, the fetcher sets it
    on_settled: Callable[[], None] | None = None  # it is called once the job is settled or lost
    is_waiting: bool = False  # it is in `sleep` or `wait_for`, or one has told it to stop
    on_loop: bool = False  # the job's code runs on the event loop
    left_loop: bool = False  # the job left an event loop running in its thread
    forked: bool = False  # this process is a fork that the job has made

    # The watchdog sets these. A checkpoint resets the last two.
    interrupt: type[Interrupt] | None = None  # what has been raised in the job
    extra_time: float = 0.0  # added to the deadline for stalls that this job may have caused
    stall_suspects: int = 0  # if it timed out in a stall, how many jobs may have caused that

    @property
    def queue(self) -> str:
        return self.context.queue

    @property
    def task_name(self) -> str:
        """The task's present name. The job may have been sent under an alias."""
        return self.task.name if self.task else self.job.task

    @property
    def options(self) -> Options:
        """The task's options. Those that `using()` can change have properties of their own."""
        return self.task.options if self.task else _DEFAULT_OPTIONS

    @property
    def history(self) -> AttemptHistory:
        return self.job.history or NO_HISTORY

    @property
    def control(self) -> JobControl:
        return self.job.control or NO_CONTROL

    @property
    def retries(self) -> int:
        overrides = self.job.overrides
        if overrides and overrides.retries is not None:
            return overrides.retries
        return self.options.retries

    @property
    def timeout(self) -> float | None:
        overrides = self.job.overrides
        if overrides and overrides.timeout is not None:
            return overrides.timeout or None
        return self.options.timeout

    @property
    def forbids_rerun(self) -> bool:
        """Whether the task or the sender has said `rerun=False`. `admit` caches this."""
        if self.job.overrides and not self.job.overrides.rerun:
            return True
        return not self.options.rerun if self.task else bool(self.job.celery)

    @property
    def may_have_started(self) -> bool:
        return self.phase is not CLAIMED

    @property
    def is_lost(self) -> bool:
        return self.revoked is not None and Revocation.LEASE_LOST in self.revoked

    @property
    def is_cancelled(self) -> bool:
        return self.revoked is not None and Revocation.CANCELLED in self.revoked

    def revoke(self, reason: Revocation) -> None:
        self.revoked = self.revoked | reason if self.revoked else reason

    def restart_timeout(self) -> None:
        """Give the job its whole timeout again, counted from now."""
        if self.timer:
            self.extra_time, self.stall_suspects = 0.0, 0
            self.timer.move_deadline(self, time.monotonic() + self.time_limit)

    def add_outcome_hook(self, hook: OutcomeHook) -> None:
        """Have `hook` called with this attempt's outcome. Only the running job may call this.

        The hook runs after the middleware, in the job's `contextvars` context, under its timeout,
        and in a new scope of the framework. It isn't called if the process dies.
        """
        self.outcome_hooks += (hook,)


current_attempt: ContextVar[Attempt | None] = ContextVar("redis_tasks.attempt", default=None)
