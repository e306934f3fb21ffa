"""Runs a Celery app on this library's Redis and worker: `redis_tasks.celery.adopt(app)`.

Celery stays the API. Its message travels as a job (message.py, sending.py), and a worker runs that
through Celery's own tracer (running.py). Nothing else in the library imports this package.
"""

from typing import Any, TypeVar

from redis_tasks.errors import ConfigurationError

try:
    from celery import Celery
except ModuleNotFoundError as missing:
    raise ConfigurationError("adopt() needs this package's `celery` extra") from missing

from kombu.utils.imports import symbol_by_name

from redis_tasks.app.application import add_plugin
from redis_tasks.celery.control import ControlMixin
from redis_tasks.celery.plugin import CeleryPlugin
from redis_tasks.celery.results import tolerate_outages
from redis_tasks.celery.sending import AmqpMixin
from redis_tasks.celery.shortcuts import LazyProducer

__all__ = ["adopt"]

AppT = TypeVar("AppT")


def adopt(app: AppT) -> AppT:
    """Replace the Celery app's broker, worker and beat, and return the app.

    The app's settings aren't read until they are needed, so it may be configured afterwards.
    """
    if not isinstance(app, Celery):
        raise ConfigurationError(f"adopt() takes a Celery app, not {type(app).__name__}")
    _mix_in(app, "amqp", AmqpMixin)
    _mix_in(app, "control", ControlMixin)
    app.producer_or_acquire = lambda producer=None: LazyProducer(app, producer)
    create_backend = app._get_backend
    app._get_backend = lambda: tolerate_outages(create_backend())
    add_plugin(f"celery:{app.main}", CeleryPlugin(app))
    return app


def _mix_in(app: Any, part: str, mixin: type) -> None:
    """Put a mixin in front of the class of one of the app's parts, which it creates lazily."""
    base = symbol_by_name(getattr(app, f"{part}_cls"))
    if not issubclass(base, mixin):
        setattr(app, f"{part}_cls", adopted := type(base.__name__, (mixin, base), {}))
        if existing := vars(app).get(part):
            existing.__class__ = adopted
            for cached in ("create_task_message", "send_task_message"):
                vars(existing).pop(cached, None)
