"""Reads the options that several verbs share."""

from collections.abc import Mapping
from typing import Any, TypeVar

from redis_tasks import admin
from redis_tasks.cli.output import complain
from redis_tasks.errors import ConfigurationError
from redis_tasks.utils import validators

T = TypeVar("T")
Given = Mapping[str, Any]


def read_flag(options: Given, name: str, validator: validators.Validator[T]) -> T | None:
    try:
        return None if options.get(name) is None else validator(options[name])
    except ValueError as error:
        raise ConfigurationError(f"--{name.replace('_', '-')}: {error}") from None


def read_filters(options: Given) -> dict[str, Any]:
    """An empty one is refused: it is an unset shell variable, and would match every job."""
    given = {name: read_flag(options, name, validators.text) for name in ("queue", "task", "error")}
    if queue := given["queue"]:
        given["queue"] = read_queue(queue)
    return {name: value for name, value in given.items() if value}


def read_queue(given: str) -> str:
    """A queue may be named before its first use, so one that is unknown gets only a warning."""
    queue, known = admin.queue_named(given), admin.queues()
    if queue not in known:
        complain(
            "warning", f"no queue is named {queue!r} so far.{validators.suggestion(queue, known)}"
        )
    return queue
