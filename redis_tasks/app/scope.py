"""What a framework sets up around each job, as it does around each request."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")
A = TypeVar("A")


class JobScope:
    """Wraps the code of a job. This base class adds nothing."""

    def run(self, call: Callable[[A], T], argument: A) -> T:
        """Return `call(argument)`. The caller has given it an empty `contextvars` context."""
        return call(argument)

    def arun(self, call: Callable[[A], Awaitable[T]], argument: A) -> Awaitable[T]:
        """Like `run`, for an `async def` job."""
        return call(argument)

    async def await_for_thread(self, coroutine: Awaitable[T]) -> T:
        """Await a coroutine that a plain job has returned. The job's thread is still in `run`."""
        return await coroutine

    def is_database_error(self, error: BaseException) -> bool:
        """Return whether a cancelled query could have caused this error."""
        return False

    def end_thread(self) -> None:
        """Release what the calling thread holds. It is about to end, or to serve another job."""
