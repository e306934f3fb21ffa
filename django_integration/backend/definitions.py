"""Gives each of Django's tasks a task of ours, of the same dotted name, that a worker can find."""

import sys
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from django.tasks import Task as DjangoTask
from django.tasks.exceptions import InvalidTask

from django_integration.backend.attempts import runner
from django_integration.backend.results import AnyTask
from redis_tasks import Task, task
from redis_tasks.app.application import current_app
from redis_tasks.tasks.registry import registry
from redis_tasks.utils import validators

_MAX_QUEUE = 42  # an id begins with its queue's name, and Django promises under 64 characters


@dataclass(frozen=True, slots=True, kw_only=True)
class RedisTask(DjangoTask):  # type: ignore[type-arg]
    """From 6.1, Django's `@task` passes these on. They mean what they do to ours; ... is unset."""

    aliases: Any = ...
    backoff: Any = ...
    concurrency: Any = ...
    expires: Any = ...
    on_failure: Any = ...
    rate_limit: Any = ...
    result_ttl: Any = ...
    retries: Any = ...
    retry_on: Any = ...
    throws: Any = ...
    timeout: Any = ...


_OPTIONS = {field.name for field in fields(RedisTask)} - {
    field.name for field in fields(DjangoTask)
}


class _Pair(NamedTuple):
    theirs: AnyTask
    ours: Task[..., Any, Any]


_pairs: dict[str, _Pair] = {}
_defined: set[object] = set()  # the functions, including those from before a module was reloaded


def define(theirs: AnyTask) -> None:
    """The first `Task` made for a function declares it. Those from `using()` change only a job."""
    name, queue = theirs.module_path, theirs.queue_name
    try:
        if validators.key_part(queue) != queue or len(queue) > _MAX_QUEUE:
            raise ValueError(f"expected up to {_MAX_QUEUE} characters and no spaces")
    except ValueError as error:
        raise InvalidTask(f"{name}: queue_name: {error}") from None
    if theirs.func in _defined:
        return
    given = {key: value for key in _OPTIONS if (value := getattr(theirs, key, ...)) is not ...}
    # Each call must have a result of its own, whatever TASK_DEFAULTS says.
    fixed: dict[str, Any] = {"name": name, "queue": queue, "unique": False, "debounce": None}
    run = runner(theirs)
    vars(run)["_task_function"] = theirs.func  # see `own_function`
    try:
        _pairs[name] = _Pair(theirs, task(run, **fixed, **given))
    except ValueError as error:
        raise InvalidTask(str(error)) from None
    _defined.add(theirs.func)


def ours_for(theirs: AnyTask) -> Task[..., Any, Any]:
    return _pairs[theirs.module_path].ours


def find(name: str) -> "AnyTask | None":
    if name not in registry:
        current_app().import_tasks()
    pair = _pairs.get(registry[name].name) if name in registry else None
    return pair.theirs if pair else None


def define_all_imported() -> None:
    for module in list(sys.modules.values()):
        for value in list(getattr(module, "__dict__", {}).values()):
            if issubclass(type(value), DjangoTask):  # `isinstance` would wake lazy objects
                with suppress(InvalidTask):
                    define(value)
