"""The interface that Django and Flask implement to plug in."""

import importlib
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from redis_tasks.app.propagation import Propagator
from redis_tasks.app.scope import JobScope
from redis_tasks.app.transactions import Transactions
from redis_tasks.config.settings import Settings
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.outbox import OutboxDatabase
from redis_tasks.protocol.transport import Transport

T = TypeVar("T")


class Framework:
    """Knows how one app is configured and loaded. This base class is for an app with none."""

    command_names = "redis-tasks worker", "redis-tasks"  # messages tell users to type these

    def __init__(self, config: Any = None) -> None:
        self._config = config or {}

    # Configuration and loading

    def config(self) -> Any:
        """Return the `REDIS_TASKS` dict."""
        return self._config

    def url_setting(self) -> Any:
        """Return `REDIS_TASKS_URL`, if the app has it among its settings."""
        return None

    def timezone(self) -> str:
        """Return the time zone for schedules that name none."""
        return "UTC"

    def import_tasks(self, settings: Settings) -> None:
        for module in settings.imports:
            import_named(module, f"IMPORTS: there is no module {module!r}")

    def worker_command(self) -> list[str]:
        """Return a command line that loads the app and starts a worker.

        Children use it if the worker's own command line wouldn't do that, as under `call_command`.
        """
        return [sys.executable, "-m", "redis_tasks", "worker"]

    # The other roles

    def transactions(self, settings: Settings, transport: Transport) -> Transactions:
        return Transactions(transport)

    def propagators(self) -> Sequence[Propagator]:
        """Return the propagators that the `CARRY` setting can name."""
        return ()

    def unlisted_propagators(self) -> Sequence[Propagator]:
        """Return the propagators that are on whatever `CARRY` says."""
        return ()

    def logger(self) -> logging.Logger | None:
        """Return a logger of the app's own, whose handlers should hear of dead jobs."""
        return None

    def worker_scope(self) -> JobScope:
        """Return the scope for jobs in a worker, which own the resources of their thread."""
        return JobScope()

    def inline_scope(self) -> JobScope:
        """Return the scope for jobs that run in their sender, whose resources they borrow."""
        return self.worker_scope()

    def outbox_databases(self) -> Sequence[OutboxDatabase]:
        """Return the databases that may have an outbox. The app's tasks have been imported."""
        return ()

    # Blocking code in coroutines

    async def offload(self, call: Callable[[], T]) -> T:
        """Run blocking code in a thread where it sees the calling coroutine's transaction."""
        import asyncio

        return await asyncio.to_thread(call)

    def block_on(self, call: Callable[[], T]) -> T:
        """Like `offload`, but block the event loop. It is for running a job in its sender."""
        from redis_tasks.utils.threads import in_new_thread

        return in_new_thread(call)


def import_named(module: str, if_missing: str) -> None:
    """Import a module whose name a user has typed."""
    if not module or module.startswith("."):
        raise ConfigurationError(if_missing)
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module exists, and one of its own imports failed
        raise ConfigurationError(if_missing) from None
