"""Reads the options that several subcommands share."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from redis_tasks import admin
from redis_tasks.cli.output import print_problem
from redis_tasks.errors import ConfigurationError
from redis_tasks.utils import validators

T = TypeVar("T")
ParsedArgs = Mapping[str, Any]


def read_flag(options: ParsedArgs, name: str, validator: validators.Validator[T]) -> T | None:
    """Return a flag's validated value, or None if the flag wasn't given."""
    try:
        return None if options.get(name) is None else validator(options[name])
    except ValueError as error:
        raise ConfigurationError(f"--{name.replace('_', '-')}: {error}") from None


def read_filters(options: ParsedArgs) -> dict[str, Any]:
    """Return the filters that were given.

    An empty filter is rejected. It is probably an unset shell variable, and would match every job.
    """
    names = ("queue", "task", "error", "search")
    given = {name: read_flag(options, name, validators.text) for name in names}
    if queue := given["queue"]:
        given["queue"] = read_queue(queue)
    return {name: value for name, value in given.items() if value}


def read_queue(given: str) -> str:
    """Return the queue's name. An unknown queue only gets a warning: it may not be in use yet."""
    queue, existing = admin.queue_named(given), admin.queues()
    if queue not in existing:
        hint = validators.suggestion(queue, existing)
        print_problem("warning", f"no queue is named {queue!r} so far.{hint}")
    return queue


def suggest_task(name: str, names: Collection[str]) -> str:
    """Return a "Did you mean" hint, preferring a task whose full name ends with `name`."""
    matches = [full for full in names if f".{full}".lower().endswith(f".{name.lower()}")]
    return f" Did you mean {min(matches)}?" if matches else validators.suggestion(name, names)
