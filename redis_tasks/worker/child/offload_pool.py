"""The threads behind `asyncio.to_thread`, and behind the event loop's own DNS lookups."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from redis_tasks.app.scope import JobScope
from redis_tasks.execution.attempt import Attempt, current_attempt

_MAX_ABANDONED = 32


class OffloadPool(ThreadPoolExecutor):
    """Has a thread for each job and some spares, so one job's hung call can't block another's."""

    def __init__(self, scope: JobScope, jobs: int) -> None:
        super().__init__(jobs + _MAX_ABANDONED, "to_thread")
        self._scope = scope
        self._callers: dict[Future[Any], Attempt | None] = {}

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def call() -> Any:
            try:
                return function(*args, **kwargs)
            finally:
                self._scope.end_thread()  # the thread's next call may be another job's

        future = super().submit(call)
        self._callers[future] = current_attempt.get()
        future.add_done_callback(self._callers.pop)
        return future

    def is_clogged(self) -> bool:
        """Return whether the abandoned calls of interrupted jobs fill all the spare threads."""
        callers = list(self._callers.values())
        return sum(bool(each and each.interrupt) for each in callers) >= _MAX_ABANDONED
