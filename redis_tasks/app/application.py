"""The one interface through which a framework plugs in. This base class is "no framework"."""

import importlib
import os
import pkgutil
import sys
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol, TypeVar

from redis_tasks.broker import RedisBroker
from redis_tasks.broker.job_store import JobStore
from redis_tasks.config.options import Options
from redis_tasks.config.settings import Settings, read_settings
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.commands import OutgoingJob

T = TypeVar("T")
A = TypeVar("A")

Deliver = Callable[[Sequence[OutgoingJob]], None]
FIRST_DIRECTORY = os.curdir  # where a worker's command was typed; an app may leave it as it loads
with suppress(OSError):  # a web process may have outlived its directory
    FIRST_DIRECTORY = os.getcwd()

_HOOKS = ("before_send", "around_run", "on_start", "on_stop")


class StandIn(Protocol):
    """Takes the place of Redis, for every app in the process, during a test."""

    def broker_for(self, integration: "Integration") -> RedisBroker: ...
    def intercept_for(self, integration: "Integration") -> Deliver: ...


class Integration:
    def __init__(self, config: Any = None) -> None:
        self._config = config or {}
        self._brokers: dict[int, RedisBroker] = {}  # by pid
        _all.add(self)

    @cached_property
    def settings(self) -> Settings:
        return read_settings(self.config(), self.url_setting())

    @property
    def broker(self) -> RedisBroker:
        """This process's own. uWSGI forks without Python's hooks, so only the pid shows a fork."""
        if broker := self._brokers.get(pid := os.getpid()):
            return broker
        for parent in self._brokers.keys() - {pid}:
            self._brokers.pop(parent, None)
        broker = _stand_in.broker_for(self) if _stand_in else RedisBroker(self.settings)
        return self._brokers.setdefault(pid, broker)

    @cached_property
    def intercept(self) -> Deliver | None:
        """What takes the jobs in a test or under `EAGER`, where they run in this process."""
        if _stand_in:
            return _stand_in.intercept_for(self)
        if self.settings.eager:
            from redis_tasks.execution.eager import EagerTransport

            return self._first("intercept", EagerTransport(self))
        return None

    @cached_property
    def hooks(self) -> dict[str, list[Callable[..., Any]]]:
        """The methods of `MIDDLEWARE`, by name."""
        made = list(map(_load_middleware, self.settings.middleware))
        hooks = {hook: [getattr(m, hook) for m in made if hasattr(m, hook)] for hook in _HOOKS}
        return self._first("hooks", hooks)

    def _first(self, name: str, made: T) -> T:
        """From Python 3.12 on, several threads may fill a cached property. They must share one."""
        first: T = vars(self).setdefault(name, made)
        return first

    def records(self, queue: str) -> JobStore:
        eager = self.intercept
        return eager if isinstance(eager, JobStore) else self.broker.records(queue)

    def forget_settings(self) -> None:
        for name in ("settings", "intercept", "hooks"):
            vars(self).pop(name, None)
        if broker := self._brokers.pop(os.getpid(), None):
            broker.pool.close()

    # The app

    def config(self) -> Any:
        """The `REDIS_TASKS` dict."""
        return self._config

    def url_setting(self) -> Any:
        """`REDIS_TASKS_URL`, where the app has it among its settings."""
        return None

    def here(self) -> "Integration":
        """The integration for the calling code, where one process can hold several apps."""
        return self

    def timezone(self) -> str:
        """The zone of schedules that name none."""
        return "UTC"

    def import_tasks(self) -> None:
        for module in self.settings.imports:
            import_named(module, f"IMPORTS: there is no module {module!r}")

    def worker_command(self) -> list[str]:
        """Loads the app in a fresh process and reaches the `worker` verb.

        Used when this process's own command line wouldn't, as under `call_command`.
        """
        return [sys.executable, "-m", "redis_tasks", "worker"]

    # Sending

    def send(self, parcels: Sequence[OutgoingJob], options: Options) -> None:
        """Deliver now, or once the caller's transaction commits."""
        self.deliver(parcels)

    def deliver(self, parcels: Sequence[OutgoingJob]) -> None:
        (self.intercept or self.broker.producer.send)(parcels)

    def deliver_held(self, parcels: Sequence[OutgoingJob]) -> None:
        """After a commit, when it is too late to give a merged job the other's id."""
        for parcel in parcels:
            if parcel.route and parcel.route.unique:
                parcel.route.held = True
        self.deliver(parcels)

    def after_commit(self, action: Callable[[], None]) -> bool:
        """Keep `action` for the commit of the caller's transaction. False if there is none."""
        return False

    def is_uncommitted(self, job_id: str) -> bool:
        """Whether the job is waiting for the caller's own transaction."""
        return False

    async def offload(self, call: Callable[[], T]) -> T:
        """Run blocking code for a coroutine, where it sees that coroutine's transaction."""
        import asyncio

        return await asyncio.to_thread(call)

    def block_on(self, call: Callable[[], T]) -> T:
        """`offload`, for a coroutine that doesn't await. Only tests and `EAGER` stop a loop so."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(call).result()

    # In a worker

    def run(self, call: Callable[[A], T], job: A) -> T:
        """Wrap one job, which has a fresh `contextvars` context."""
        return call(job)

    async def arun(self, call: Callable[[A], Awaitable[T]], job: A) -> T:
        return await call(job)

    async def await_for_thread(self, coroutine: Awaitable[T]) -> T:
        """Await what a plain job has returned, on the event loop. `run` is wrapping the job."""
        return await coroutine

    def end_thread(self) -> None:
        """Release what the calling thread holds. It is about to end, or to serve another job."""

    def duties(self) -> Sequence[Callable[[], float]]:
        """Chores for the supervisor. Each has a thread, and returns the seconds until it is due."""
        return ()


def import_named(module: str, if_missing: str) -> None:
    """Import a module whose name someone has typed."""
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module exists, and its own import failed
        raise ConfigurationError(if_missing) from None


def _load_middleware(path: str) -> object:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"MIDDLEWARE: can't import {path}: {error}") from error
    if not any(hasattr(found, hook) for hook in _HOOKS):
        raise ConfigurationError(f"MIDDLEWARE: {path} has none of {', '.join(_HOOKS)}")
    return found() if isinstance(found, type) else found


_all: "weakref.WeakSet[Integration]" = weakref.WeakSet()
_active = Integration()
_stand_in: StandIn | None = None


def current() -> Integration:
    return _active.here()


def activate(integration: Integration) -> Integration:
    """Make this the process's integration. Returns the one that it replaces."""
    global _active
    previous, _active = _active, integration
    return previous


def substitute(stand_in: StandIn | None) -> StandIn | None:
    """Returns the stand-in that this one replaces."""
    global _stand_in
    previous, _stand_in = _stand_in, stand_in
    for integration in _all if stand_in is not previous else ():
        integration.forget_settings()
    return previous


def configure(**settings: Any) -> None:
    """Give the settings where there is no Django or Flask. The keys are in lower case."""
    integration = Integration(settings)
    integration.settings  # noqa: B018  a mistake should fail here
    # Django imports its settings and some apps before it imports its integration.
    in_django = "django.conf" in sys.modules and os.environ.get("DJANGO_SETTINGS_MODULE")
    if in_django or type(_active) is not Integration:
        raise ConfigurationError(
            "configure() can't be used with Django or Flask: jobs would ignore the app's "
            "transactions. Remove the call, and set REDIS_TASKS in Django's settings (with "
            '"django_integration" in INSTALLED_APPS) or in the config of the Flask app.'
        )
    activate(integration)


def refuse_configured(framework: str, place: str) -> None:
    """Raise if `configure()` has been called, since a framework is about to take over."""
    if type(_active) is Integration and _active.config():
        raise ConfigurationError(
            f"configure() has been called, but {framework} would ignore its settings. "
            f"Remove the call, and set REDIS_TASKS in {place}."
        )
