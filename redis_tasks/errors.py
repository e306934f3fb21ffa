"""Every exception that the library raises, and those that a task raises to steer its job."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from redis_tasks.utils import validators


class ConfigurationError(ValueError):
    """A setting, task option or flag is wrong."""


class InvalidArguments(TypeError):
    """The arguments don't fit the task, or wouldn't arrive as they were passed."""


class BrokerUnavailable(ConnectionError):
    """Redis can't be reached, or refuses the work."""

    # After a failed send, the broker sets these for the outbox.
    unsent: Sequence[Any] = ()  # the jobs that Redis isn't known to have
    first_try: tuple[str, int] | None = None  # the producer id and sequence number of the failure


class NotTracked(LookupError):
    """There is no record of the job's status, progress or result."""


class JobFailed(Exception):
    """The job ended without a result. `type` is the name of its exception's class."""

    def __init__(self, type: str, message: str) -> None:
        super().__init__(type, message)
        self.type, self.message = type, message

    def __str__(self) -> str:
        return f"{self.type}: {self.message}".removesuffix(": ")


class Retry(Exception):
    """Raise in a task to run it again. Spends an attempt. `countdown` replaces the backoff."""

    def __init__(self, countdown: float | timedelta | None = None) -> None:
        super().__init__("the task asked to be retried")
        self.countdown = None if countdown is None else validators.wait(countdown)


class Snooze(Exception):
    """Raise in a task to run it again later. Spends no attempt."""

    def __init__(self, countdown: float | timedelta) -> None:
        super().__init__("the task asked to be run later")
        self.countdown = validators.wait(countdown)


class PartialFailure(Exception):
    """Raise in a batch handler to fail only the jobs at these positions of its list."""

    def __init__(self, errors: Mapping[int, Exception]) -> None:
        if not isinstance(errors, Mapping) or not all(
            type(position) is int and isinstance(error, Exception)
            for position, error in errors.items()
        ):
            raise TypeError("PartialFailure takes a dict of positions and exceptions")
        super().__init__(f"{len(errors)} item(s) have failed")
        self.errors = dict(errors)


class Postpone(Snooze):
    """Raised by the library for a job that can't start yet. The job doesn't count as started."""


class Interrupt(BaseException):
    """Raised in a running job by the worker. `except Exception` doesn't catch it."""


class JobTimeout(Interrupt):
    """The attempt has outlasted its `timeout`."""


class Cancelled(Interrupt):
    """Someone cancelled the job."""


class Requeue(Interrupt):
    """The worker is stopping, so the job goes back to its queue for another worker."""


class Suspend(Interrupt):
    """The job gives its thread up, in `sleep()` or `wait_for()`."""
