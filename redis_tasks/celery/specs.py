"""Puts Celery's tasks in the registry, each under its own name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from redis_tasks.celery import routing
from redis_tasks.celery.running import Retried, Revoked, Runner
from redis_tasks.config.options import Options
from redis_tasks.config.settings import Settings
from redis_tasks.errors import ConfigurationError
from redis_tasks.tasks.enqueue import encode_untyped
from redis_tasks.tasks.registry import registry
from redis_tasks.tasks.signature import Arguments, Signature, show
from redis_tasks.tasks.spec import ResolvedTask, TaskSpec


def _any_keywords(**kwargs: Any) -> None:
    """This is the signature of every adopted task, as far as `send()` is concerned."""


class _NoArguments(Signature):
    """The task's function takes no arguments, and reads its job's message itself."""

    def encode_named(self, given: Any, limit: int) -> bytes:
        return encode_untyped(self._name, given, limit)

    def decode(self, encoded: msgspec.Raw, tagged: bool = True) -> Arguments:
        return (), {}

    def load(self, encoded: msgspec.Raw | bytes) -> dict[str, Any]:
        return show(encoded)


class AdoptedSpec(TaskSpec):
    """A task whose options come from Celery alone, so `TASK_DEFAULTS` doesn't apply to it."""

    is_celerys = True

    def __init__(self, function: Callable[[], None], **options: Any) -> None:
        super().__init__(function, {"timeout": None, **options})
        self._signature = _NoArguments(self.name, _any_keywords, validate=False)

    def resolve(self, settings: Settings) -> ResolvedTask:
        if self._resolved is None or self._resolved.settings is not settings:
            options = Options(**self.declared)
            self._resolved = ResolvedTask(self.name, self, settings, options, self._signature)
        return self._resolved


def register(spec: AdoptedSpec) -> None:
    other = registry.get(spec.name)
    if other and not isinstance(other, AdoptedSpec):
        raise ConfigurationError(
            f"{spec.name} is both a Celery task and a @task, at {other.declaration.place}. "
            "Remove one, or give it another name."
        )
    registry[spec.name] = spec


def spec_for(app: Any, task: Any, runner: Runner) -> AdoptedSpec:
    return AdoptedSpec(
        partial(runner.run, task.name),
        name=task.name,
        queue=usual_queue(app, task.name, {"queue": getattr(task, "queue", None)}),
        timeout=task.time_limit or None,
        rerun=bool(task.acks_late),
        throws=(Retried, Revoked, *(task.throws or ())),
    )


def usual_queue(app: Any, name: str, options: dict[str, Any]) -> str:
    """Return where the task's jobs go, as far as that is known without a call's arguments."""
    try:
        given = {key: value for key, value in options.items() if key == "queue" and value}
        queue = app.amqp.router.route(given, name, (), {}, app.tasks.get(name))["queue"].name
    except Exception:  # one of the app's routers needs the arguments
        queue = app.conf.task_default_queue
    return routing.queue_name(queue)
