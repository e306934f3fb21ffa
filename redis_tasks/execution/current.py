"""`current_job()`: what a task can know about, and ask of, the job that it is running."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from redis_tasks.errors import BrokerUnavailable, Interrupt, InvalidArguments, Requeue
from redis_tasks.execution.attempt import Attempt, current_attempt
from redis_tasks.execution.checkpoints import CheckpointStore
from redis_tasks.protocol.message import encode
from redis_tasks.tasks import results
from redis_tasks.tasks.decorator import Task
from redis_tasks.tasks.signature import show
from redis_tasks.utils import validators

P = ParamSpec("P")
T = TypeVar("T")

_MAX_STEP_NAME = 4000  # it may hold a path or a URL


class RunningJob:
    """Falsy in a plain call of the task, where its methods work but save nothing."""

    def __init__(self, run: Attempt | None) -> None:
        self._live = run is not None
        self._run = run or Attempt(b"")

    def __bool__(self) -> bool:
        return self._live

    def __repr__(self) -> str:
        return f"<RunningJob {self.id or 'in a plain call'}>"

    @property
    def id(self) -> str:
        return self._run.job.id

    @property
    def task(self) -> str:
        return self._run.task.name if self._run.task else ""

    @property
    def queue(self) -> str:
        return self._run.queue

    @property
    def args(self) -> dict[str, Any]:
        return results.read_args(self._run.job.task, self._run.job.args)

    @property
    def meta(self) -> dict[str, Any]:
        return show(self._run.job.meta)

    @property
    def attempt(self) -> int:
        return self._run.history.attempt

    @property
    def is_last_attempt(self) -> bool:
        return self.attempt > self._run.retries

    @property
    def stopping(self) -> bool:
        """Whether the worker wants the job back: it is stopping, or has lost its lease."""
        return self._live and (self._run.host.stopping or self._run.lost)

    @property
    def previous(self) -> Any:
        """In a workflow, the result of the step before; after a group, the list of results."""
        return CheckpointStore(self._run).previous() if self._live else None

    @property
    def cursor(self) -> Any:
        """What the last checkpoint saved, or None."""
        return CheckpointStore(self._run).cursor() if self._live else None

    def checkpoint(self, cursor: Any) -> None:
        """Save how far the job has come. On a deploy, hands it back to resume from here."""
        if self._live:
            checkpoints = CheckpointStore(self._run)
            self._run.host.restart_timeout(self._run)
            if (
                checkpoints.save("cursor", checkpoints.write(cursor, "the cursor"))
                and self.stopping
            ):
                raise Requeue

    async def acheckpoint(self, cursor: Any) -> None:
        await self._offload(partial(self.checkpoint, cursor))

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call the function, unless this job has saved a result under `name`: then return that."""
        if inspect.iscoroutinefunction(
            function.function if isinstance(function, Task) else function
        ):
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

    def report(self, done: float = 0, total: float | None = None, message: str = "") -> None:
        """Tell `job.progress()` how far a tracked job is. Never fails the job for want of Redis."""
        if not isinstance(done, int | float) or not isinstance(total, int | float | None):
            given = f"{validators.shown(done)} and {validators.shown(total)}"
            raise InvalidArguments(f"report(): expected numbers, got {given}.")
        run = self._run
        if self._live and run.control.ttl and not run.lost:
            written = encode([done, total, str(message)[:1000].encode(errors="replace").decode()])
            with suppress(BrokerUnavailable):
                records = run.host.app.transport.store(run.queue)
                records.save(run.host.name, run.claimed_at, f"job:{self.id}", "progress", written)

    async def areport(self, done: float = 0, total: float | None = None, message: str = "") -> None:
        await self._offload(partial(self.report, done, total, message))

    def _saved_step(self, name: str) -> bytes | None:
        try:
            validators.label(name, _MAX_STEP_NAME)
        except ValueError as error:
            raise InvalidArguments(f"step(): the first argument is its name: {error}.") from None
        return CheckpointStore(self._run).load(f"step:{name}") if self._live else None

    def _save_step(self, name: str, function: results.StepFunction, result: Any) -> None:
        """The step has run, so something is saved in any case: its result, or why that can't be."""
        if not self._live:
            return
        checkpoints, subject = CheckpointStore(self._run), f"the result of step {name!r}"

        def write() -> tuple[bytes, Exception | None]:
            try:
                with suppress(InvalidArguments):
                    return checkpoints.write(result, subject), None
                # The annotation comes second, since a library's may be wrong.
                return checkpoints.write(result, subject, function), None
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
        return cast(T, await self._run.host.app.framework.offload(call)) if self._live else call()


def current_job() -> RunningJob:
    return RunningJob(current_attempt.get())
