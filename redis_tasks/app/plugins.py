"""The interface through which another task library, such as Celery, brings its tasks."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class WorkerInfo(NamedTuple):
    """What a plug-in is told about the worker that its process belongs to."""

    supervisor_pid: int
    number: int | None  # a child's index, from 0; the supervisor has none
    processes: int
    threads: int
    log_level: str | None


class Plugin:
    """Each method does nothing unless a subclass overrides it."""

    def default_url(self) -> str | None:
        """Return the Redis to use if neither the settings nor the environment name one."""
        return None

    def import_tasks(self) -> None:
        """Add the library's tasks to the registry. This may be called again."""

    def schedules(self) -> Iterable[Any]:
        """Return a `Schedule` for each of the library's own."""
        return ()

    def worker_defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Return values for the fields of `WorkerOptions` that the flags don't give."""
        return {}

    # The life of a worker. The supervisor and each child call these, apart from `on_stopping`.

    def on_start(self, worker: WorkerInfo) -> None:
        """The app has been loaded, and the worker's log is about to be set up."""

    def on_ready(self) -> None:
        """The process is about to take jobs, or its first children have done so."""

    def on_stopping(self) -> None:
        """The supervisor has begun a graceful stop."""

    def on_stop(self) -> None:
        """The process is about to exit."""


plugins: dict[str, Plugin] = {}  # by name, so that an app that is set up again replaces its own


def each_plugin() -> list[Plugin]:
    return list(plugins.values())
