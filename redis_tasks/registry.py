"""Finds a task by its name. Only an import adds to it, so a job can't name anything else."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

from redis_tasks.errors import ConfigurationError

if TYPE_CHECKING:
    from redis_tasks.task import Task

registry: dict[str, "Task[..., Any, Any]"] = {}


def register(new: "Task[..., Any, Any]", names: tuple[str, ...]) -> None:
    for name in names:
        # The same source line again is a module imported twice, or an app factory called twice.
        if name in registry and _origin(registry[name]) != _origin(new):
            places = f"{_origin(registry[name])} and {_origin(new)}"
            raise ConfigurationError(f"two tasks are named {name}: {places}. Give one a name=")
    registry.update(dict.fromkeys(names, new))


def _origin(known: "Task[..., Any, Any]") -> str:
    function = inspect.unwrap(known.function)
    code = getattr(function, "__code__", None)
    return f"{Path(code.co_filename).resolve()}:{code.co_firstlineno}" if code else repr(function)
