"""Registers a redis_tasks task under the name of each django.tasks task, for workers to find."""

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
    """A Django task with this library's options, which `@task` passes on from Django 6.1.

    Each option means the same as in `redis_tasks.task`. `...` means that it is unset.
    """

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
    """A django.tasks task, and the redis_tasks task that runs it."""

    django_task: AnyTask
    native_task: Task[..., Any, Any]


_pairs: dict[str, _Pair] = {}
# This holds every function that has been defined, including those from before a module reload.
_defined: set[object] = set()


def define(django_task: AnyTask) -> None:
    """Register a redis_tasks task for a Django task.

    Only the first `Task` made for a function declares it. Copies from `using()` change only a job.
    """
    name, queue = django_task.module_path, django_task.queue_name
    try:
        if validators.key_part(queue) != queue or len(queue) > _MAX_QUEUE:
            raise ValueError(f"expected up to {_MAX_QUEUE} characters and no spaces")
    except ValueError as error:
        raise InvalidTask(f"{name}: queue_name: {error}") from None
    if django_task.func in _defined:
        return
    options = {key: getattr(django_task, key, ...) for key in _OPTIONS}
    given = {key: value for key, value in options.items() if value is not ...}
    # Turn merging off, whatever TASK_DEFAULTS says, because each call must have its own result.
    fixed: dict[str, Any] = {"name": name, "queue": queue, "unique": False, "debounce": None}
    run = runner(django_task)
    vars(run)["_task_function"] = django_task.func  # see `own_function` in tasks/declaration.py
    try:
        _pairs[name] = _Pair(django_task, task(run, **fixed, **given))
    except ValueError as error:
        raise InvalidTask(str(error)) from None
    _defined.add(django_task.func)


def native_task_for(django_task: AnyTask) -> Task[..., Any, Any]:
    """Return the redis_tasks task that runs this Django task."""
    return _pairs[django_task.module_path].native_task


def find(name: str) -> "AnyTask | None":
    """Return the Django task with this name or alias, importing the app's tasks if needed."""
    if name not in registry:
        current_app().import_tasks()
    pair = _pairs.get(registry[name].name) if name in registry else None
    return pair.django_task if pair else None


def define_all_imported() -> None:
    """Register every Django task in the modules that are already imported."""
    for module in list(sys.modules.values()):
        for value in list(getattr(module, "__dict__", {}).values()):
            # Test the type, because `isinstance` would evaluate lazy objects.
            if issubclass(type(value), DjangoTask):
                with suppress(InvalidTask):
                    define(value)
