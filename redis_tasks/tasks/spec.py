"""The definition of a task, which senders and workers share."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from redis_tasks.config.options import Options, combine
from redis_tasks.config.settings import Settings
from redis_tasks.errors import ConfigurationError
from redis_tasks.tasks.declaration import Declaration
from redis_tasks.tasks.signature import Signature


class TaskSpec:
    """A function with the options that `@task` gave it. `Task` is the user's handle on one."""

    is_celerys = False  # Celery's tracer runs the task

    def __init__(self, function: Callable[..., Any], declared: Mapping[str, Any]) -> None:
        self.name: str = declared["name"]
        self.function = function
        self.declared = declared
        self.declaration = Declaration(function)
        self.is_coroutine_function = inspect.iscoroutinefunction(function)
        # Whether its jobs go to the event loop. An `async def` under a plain decorator looks like
        # a plain function, so execution/invoke.py updates this after each run.
        self.is_async = self.is_coroutine_function
        self._signatures: dict[bool, Signature] = {}  # by the option `validate`
        self._resolved: ResolvedTask | None = None

    def resolve(self, settings: Settings) -> "ResolvedTask":
        """Return the task's options and signature under these settings.

        This can't be done at decoration, when the settings and annotated classes may not exist.
        """
        resolved = self._resolved
        if resolved is None or resolved.settings is not settings:
            options = combine(self.name, {**settings.task_defaults, **self.declared})
            self.check_one_name(options)  # TASK_DEFAULTS may have added limits
            if (validate := options.validate) not in self._signatures:
                self._signatures[validate] = Signature(
                    self.name, self.function, validate, bool(options.batch)
                )
            resolved = ResolvedTask(self.name, self, settings, options, self._signatures[validate])
            self._resolved = resolved
        return resolved

    def check_one_name(self, options: Options) -> None:
        """Raise if the task has a second name, which would double a schedule or split a limit."""
        other = self.declaration.other_module
        if other and (options.cron or options.every or options.merges or options.is_limited):
            raise ConfigurationError(
                f"{self.name}: {self.declaration.file} is imported both as {other} and as "
                f"{self.declaration.module}. The task has two names, so its schedule would fire "
                "twice and its limits would be split. Import it by one path, or give the task a "
                "fixed name=."
            )


class ResolvedTask(Struct, frozen=True, eq=False):
    """A task under one app's settings."""

    name: str
    spec: TaskSpec
    settings: Settings
    options: Options
    signature: Signature
