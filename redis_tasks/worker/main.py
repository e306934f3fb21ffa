"""The entry point of the `worker` subcommand, in a supervisor and again in each of its children."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from redis_tasks.app.application import App, connect_to_redis, set_transport_factory
from redis_tasks.app.plugins import WorkerInfo, each_plugin
from redis_tasks.errors import ConfigurationError
from redis_tasks.execution import reporting
from redis_tasks.tasks.registry import registry
from redis_tasks.utils.directory import FIRST_DIRECTORY
from redis_tasks.utils.log import log
from redis_tasks.worker.common import logs
from redis_tasks.worker.common.green_threads import refuse_green_threads
from redis_tasks.worker.common.options import (
    CHILD_CONFIG_VARIABLE,
    RELOADER_VARIABLE,
    ChildConfig,
    WorkerOptions,
)
from redis_tasks.worker.common.signals import Signals, die_with


def run_worker(load: Callable[[], App], flags: dict[str, Any], extra_args: list[str]) -> int:
    """Run as a child, a reloader or a supervisor, and return the exit code.

    `load` imports the tasks. Each role imports only its own modules, so that it starts quickly.
    """
    if sys.platform == "win32" or not hasattr(os, "fork"):
        raise ConfigurationError(
            "a worker needs Linux, macOS or another POSIX system. On Windows, run it in WSL 2 or "
            "in a container, or set EAGER to run jobs in the process that sends them."
        )
    set_transport_factory(connect_to_redis)  # a worker ignores EAGER
    if encoded := os.environ.pop(CHILD_CONFIG_VARIABLE, None):
        from redis_tasks.worker.child.loop import Child

        config = msgspec.json.decode(encoded, type=ChildConfig)
        app = load()
        _set_up(app, config.options, config.supervisor_pid, config.index)
        Child(app, config).run()

    if reloader_pid := os.environ.pop(RELOADER_VARIABLE, None):
        die_with(int(reloader_pid))
    elif flags.get("reload"):
        from redis_tasks.worker.reloader import run_reloader

        return run_reloader()
    return _supervise(load, flags, extra_args)


def _set_up(app: App, options: WorkerOptions, supervisor_pid: int, index: int | None) -> None:
    level = options.log_level
    for plugin in each_plugin():
        plugin.on_start(
            WorkerInfo(supervisor_pid, index, options.processes, options.threads, level)
        )
    logs.set_up(level, app.framework.logger())


def _supervise(load: Callable[[], App], flags: dict[str, Any], extra_args: list[str]) -> int:
    from redis_tasks.worker.supervisor.children import Command, spawn
    from redis_tasks.worker.supervisor.loop import Supervisor

    signals = Signals()
    with signals.installed():
        app = load()
        for plugin in each_plugin():
            flags = plugin.worker_defaults(flags) | flags
        _set_up(app, options := WorkerOptions(**flags), os.getpid(), None)
        refuse_green_threads()
        if app.settings.eager:
            log.warning("EAGER is on, so the app runs its jobs itself and sends this worker none")
        if not registry:
            log.warning("found no task: add the tasks' or the Celery app's module to IMPORTS")
        # A child repeats the user's command line, and so loads the app exactly as they meant it to.
        words, env = [sys.executable, *sys.orig_argv[1:]], dict(os.environ)
        if not {"worker", "runworker"} & set(sys.orig_argv) or sys.orig_argv[-1:] != sys.argv[-1:]:
            words = [*app.framework.worker_command(), *extra_args]
            env["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        start_child = partial(spawn, Command(words, env, FIRST_DIRECTORY), options)
        supervisor = Supervisor(app, options, signals, start_child)
        if reporting.monitor:
            reporting.monitor.start()
        return supervisor.run()
