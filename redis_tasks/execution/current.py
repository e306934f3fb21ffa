"""`current_job()`: a task's view of the job that it is running."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from redis_tasks.config.options import Duration
from redis_tasks.errors import BrokerUnavailable, Interrupt, InvalidArguments, Requeue
from redis_tasks.execution import waits
from redis_tasks.execution.attempt import Attempt, current_attempt
from redis_tasks.execution.checkpoints import CheckpointStore
from redis_tasks.protocol.message import encode
from redis_tasks.tasks import results
from redis_tasks.tasks.decorator import Task
from redis_tasks.tasks.notifications import checked_name
from redis_tasks.tasks.signature import show
from redis_tasks.utils import validators

P = ParamSpec("P")
T = TypeVar("T")


class RunningJob:
    """The running job. In a plain call of the task it is falsy, and its methods save nothing."""

    def __init__(self, attempt: Attempt | None) -> None:
        self._live = attempt is not None
        self._attempt = attempt or Attempt(b"")

    def __bool__(self) -> bool:
        return self._live

    def __repr__(self) -> str:
        return f"<RunningJob {self.id or 'in a plain call'}>"

    @property
    def id(self) -> str:
        return self._attempt.job.id

    @property
    def task(self) -> str:
        return self._attempt.task.name if self._attempt.task else ""

    @property
    def queue(self) -> str:
        return self._attempt.queue

    @property
    def args(self) -> dict[str, Any]:
        return results.read_args(self._attempt.job.task, self._attempt.job.args)

    @property
    def meta(self) -> dict[str, Any]:
        return show(self._attempt.job.meta)

    @property
    def attempt(self) -> int:
        return self._attempt.history.attempt

    @property
    def is_last_attempt(self) -> bool:
        return self.attempt > self._attempt.retries

    @property
    def stopping(self) -> bool:
        """Whether the worker wants the job back, because it is stopping or has lost its lease."""
        return self._live and (self._attempt.context.stopping or self._attempt.is_lost)

    @property
    def previous(self) -> Any:
        """The result of the workflow's previous step, or the list of results after a group."""
        return CheckpointStore(self._attempt).previous() if self._live else None

    @property
    def cursor(self) -> Any:
        """The value that the last checkpoint saved, or None."""
        return CheckpointStore(self._attempt).cursor() if self._live else None

    def checkpoint(self, cursor: Any) -> None:
        """Save how far the job has come. During a deploy, this also hands the job back."""
        if self._live:
            checkpoints = CheckpointStore(self._attempt)
            self._attempt.restart_timeout()
            saved = checkpoints.save("cursor", checkpoints.encode(cursor, "the cursor"))
            if saved and self.stopping and (self._attempt.may_rerun or self._attempt.is_lost):
                raise Requeue

    async def acheckpoint(self, cursor: Any) -> None:
        await self._offload(partial(self.checkpoint, cursor))

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Return the result saved under `name`. If there is none, call the function for it."""
        target = function.function if isinstance(function, Task) else function
        if inspect.iscoroutinefunction(target):
            return cast(T, self.astep(name, cast(Any, function), *args, **kwargs))
        saved = self._saved_step(name)
        result: T = results.read_step(saved, function) if saved else function(*args, **kwargs)
        if not saved:
            self._save_step(name, function, result)
        return result

    async def astep(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        saved = await self._offload(partial(self._saved_step, name))
        result: T = results.read_step(saved, function) if saved else await function(*args, **kwargs)
        if not saved:
            await self._offload(partial(self._save_step, name, function, result))
        return result

    def sleep(self, name: str, duration: Duration) -> None:
        """Give the thread up. After `duration` the job starts again, and this call returns."""
        with waits.one_at_a_time(self._attempt):
            waits.sleep(self._attempt, self._live, name, duration)

    async def asleep(self, name: str, duration: Duration) -> None:
        with waits.one_at_a_time(self._attempt):
            await self._offload(partial(waits.sleep, self._attempt, self._live, name, duration))

    def wait_for(self, name: str, timeout: Duration | None = None) -> Any:
        """Give the thread up until `Job.notify`, and return its value, or raise TimeoutError."""
        with waits.one_at_a_time(self._attempt):
            return waits.wait_for(self._attempt, self._live, name, timeout)

    async def await_for(self, name: str, timeout: Duration | None = None) -> Any:
        with waits.one_at_a_time(self._attempt):
            wait = partial(waits.wait_for, self._attempt, self._live, name, timeout)
            return await self._offload(wait)

    def report(self, done: float = 0, total: float | None = None, message: str = "") -> None:
        """Set the job's progress, as the dashboard shows it. If Redis is away, it is dropped."""
        if not isinstance(done, int | float) or not isinstance(total, int | float | None):
            given = f"{validators.shown(done)} and {validators.shown(total)}"
            raise InvalidArguments(f"report(): expected numbers, got {given}.")
        attempt = self._attempt
        if self._live and not (attempt.is_lost or attempt.members):
            written = encode([done, total, str(message)[:1000].encode(errors="replace").decode()])
            if attempt.state is None:
                attempt.state = {}  # the job's end then removes its state from Redis
            attempt.state["progress"] = written
            name = f"job:{self.id}" if attempt.control.ttl else f"state:{self.id}"
            with suppress(BrokerUnavailable):
                store = attempt.context.app.transport.store(attempt.queue)
                claim = attempt.context.consumer, attempt.claimed_at
                store.save(*claim, name, "progress", written)

    async def areport(self, done: float = 0, total: float | None = None, message: str = "") -> None:
        await self._offload(partial(self.report, done, total, message))

    def _saved_step(self, name: str) -> bytes | None:
        checked_name("step", name)
        return CheckpointStore(self._attempt).load(f"step:{name}") if self._live else None

    def _save_step(self, name: str, function: results.StepFunction, result: Any) -> None:
        """Save the step's result, or why it can't be stored, so that the step never runs twice."""
        if not self._live:
            return
        checkpoints, subject = CheckpointStore(self._attempt), f"the result of step {name!r}"

        def write() -> tuple[bytes, Exception | None]:
            try:
                with suppress(InvalidArguments):
                    return checkpoints.encode(result, subject), None
                # The return annotation is only the second choice, since a library's may be wrong.
                return checkpoints.encode(result, subject, function), None
            except Exception as error:
                return results.write_step_error(error), error

        try:
            written, refusal = write()
        except Interrupt:
            checkpoints.save(f"step:{name}", write()[0])
            raise
        checkpoints.save(f"step:{name}", written)
        if refusal:
            raise refusal

    async def _offload(self, call: Callable[[], T]) -> T:
        return (
            cast(T, await self._attempt.context.app.framework.offload(call))
            if self._live
            else call()
        )


def current_job() -> RunningJob:
    """Return the job that the calling code is running in."""
    return RunningJob(current_attempt.get())
