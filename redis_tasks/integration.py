"""The one interface through which a framework plugs in. This base class is "no framework"."""

import importlib
import os
import sys
import weakref
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from redis_tasks.broker import Broker
from redis_tasks.broker.messages import Parcel
from redis_tasks.options import Options
from redis_tasks.settings import Settings, read_settings

T = TypeVar("T")
A = TypeVar("A")


class Integration:
    def __init__(self, config: Any = None) -> None:
        self._config = config or {}
        # Set by `EAGER` and the test helpers, which take jobs in place of the broker.
        self.intercept: Callable[[Sequence[Parcel]], None] | None = None
        _all.add(self)

    @cached_property
    def settings(self) -> Settings:
        return read_settings(self.config())

    @cached_property
    def broker(self) -> Broker:
        return Broker(self.settings)

    def forget_settings(self) -> None:
        vars(self).pop("settings", None)
        if broker := vars(self).pop("broker", None):
            broker.pool.close()

    # The app

    def config(self) -> Any:
        """The `REDIS_TASKS` dict."""
        return self._config

    def here(self) -> "Integration":
        """The integration for the calling code, where one process can hold several apps."""
        return self

    def import_tasks(self) -> None:
        for module in self.settings.imports:
            importlib.import_module(module)

    def worker_command(self) -> list[str]:
        """Loads the app in a fresh process and reaches the `worker` verb.

        Used when this process's own command line wouldn't, as under `call_command`.
        """
        return [sys.executable, "-m", "redis_tasks", "worker"]

    # Sending

    def send(self, parcels: Sequence[Parcel], options: Options) -> None:
        """Deliver now, or once the caller's transaction commits."""
        self.deliver(parcels)

    def deliver(self, parcels: Sequence[Parcel]) -> None:
        (self.intercept or self.broker.producer.send)(parcels)

    async def offload(self, call: Callable[[], T]) -> T:
        """Run blocking code for a coroutine, where it sees that coroutine's transaction."""
        import asyncio

        return await asyncio.to_thread(call)

    # In a worker

    def run(self, call: Callable[[A], T], job: A) -> T:
        """Wrap one job, which has a fresh `contextvars` context."""
        return call(job)

    async def arun(self, call: Callable[[A], Awaitable[T]], job: A) -> T:
        return await call(job)

    def rest(self) -> None:
        """Called in a job thread that has had nothing to do for a moment."""

    def duties(self) -> Sequence[Callable[[], float]]:
        """Chores for the supervisor. Each has a thread, and returns the seconds until it is due."""
        return ()


def _forget_connections() -> None:
    for integration in _all:
        vars(integration).pop("broker", None)


_all: "weakref.WeakSet[Integration]" = weakref.WeakSet()
_active = Integration()
os.register_at_fork(after_in_child=_forget_connections)


def current() -> Integration:
    return _active.here()


def activate(integration: Integration) -> Integration:
    """Make this the process's integration. Returns the one that it replaces."""
    global _active
    previous, _active = _active, integration
    return previous


def configure(**settings: Any) -> None:
    """Give the settings where there is no Django or Flask. The keys are in lower case."""
    integration = Integration(settings)
    integration.settings  # noqa: B018  a mistake should fail here
    activate(integration)
