"""`sleep` and `wait_for`. Each returns if its wait is over, and otherwise suspends the job."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from redis_tasks.config.options import Duration
from redis_tasks.errors import ConfigurationError, InvalidArguments, Suspend
from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.checkpoints import CheckpointStore
from redis_tasks.execution.outcome import Wait
from redis_tasks.tasks.notifications import checked_name, read_notification
from redis_tasks.utils import validators


@contextmanager
def one_at_a_time(attempt: Attempt) -> Iterator[None]:
    """Mark the job as waiting. If it is suspended, the mark stays, so that it can't succeed."""
    if attempt.is_waiting:
        raise ConfigurationError(
            "a job can wait for only one thing at a time. To wait for either of two answers, send "
            "both under one name, and tell them apart by the value"
        )
    attempt.is_waiting, attempt.state = True, attempt.state or {}
    try:
        yield
    except BaseException as error:
        attempt.is_waiting = isinstance(error, Suspend)
        raise
    attempt.is_waiting = False


def sleep(attempt: Attempt, is_live: bool, name: str, duration: Duration) -> None:
    field, seconds = f"sleep:{checked_name('sleep', name)}", _seconds("sleep", duration)
    if is_live and not CheckpointStore(attempt).has_waited(field):
        raise Suspend(Wait(field, seconds, None))


def wait_for(attempt: Attempt, is_live: bool, name: str, timeout: Duration | None) -> Any:
    name = checked_name("wait_for", name)
    seconds = None if timeout is None else _seconds("wait_for", timeout)
    if not is_live:
        raise TimeoutError(f"nothing can notify {name!r} in a plain call of the task")
    if (note := CheckpointStore(attempt).receive(name)) is None:
        raise Suspend(Wait(f"wait:{name}", seconds, name))
    if not note:
        raise TimeoutError(f"the job wasn't notified of {name!r} in time")
    return read_notification(note)


def _seconds(caller: str, duration: Duration) -> float:
    try:
        return validators.wait(duration)
    except ValueError as error:
        raise InvalidArguments(f"{caller}(): {error}.") from None
