"""Where the `worker` verb arrives, in a supervisor and again in each of its children."""

import os
import sys
from collections.abc import Callable

import msgspec

from redis_tasks.app.application import FIRST_DIRECTORY, Integration
from redis_tasks.errors import ConfigurationError
from redis_tasks.execution.transitions import log
from redis_tasks.worker.common import logs
from redis_tasks.worker.common.options import (
    CHILD_CONFIG_VARIABLE,
    RELOADER_VARIABLE,
    ChildConfig,
    WorkerOptions,
)
from redis_tasks.worker.common.signals import Signals


def run_worker(load: Callable[[], Integration], flags: WorkerOptions, extra_args: list[str]) -> int:
    """`load` imports the tasks. Returns the exit code."""
    if sys.platform == "win32" or not hasattr(os, "fork"):
        raise ConfigurationError(
            "a worker needs Linux, macOS or another POSIX system. On Windows, run it in WSL 2 or "
            "in a container, or set EAGER to run jobs in the process that sends them."
        )
    if assigned := os.environ.pop(CHILD_CONFIG_VARIABLE, None):
        from redis_tasks.worker.child.loop import Child

        config = msgspec.json.decode(assigned, type=ChildConfig)
        integration = load()
        integration.intercept = None
        logs.set_up(config.flags.log_level)
        Child(integration, config).run()

    if reloader := os.environ.pop(RELOADER_VARIABLE, None):
        from redis_tasks.worker.child.loop import die_with

        die_with(int(reloader))
    elif flags.reload:
        from redis_tasks.worker.reloader import run_reloader

        return run_reloader()

    from redis_tasks.worker.common.startup import refuse_green_threads
    from redis_tasks.worker.supervisor.children import Command
    from redis_tasks.worker.supervisor.loop import Supervisor

    signals = Signals()
    with signals.installed():
        integration = load()
        integration.intercept = None
        logs.set_up(flags.log_level)
        refuse_green_threads()
        if integration.settings.eager:
            log.warning("EAGER is on, so the app runs its jobs itself and sends this worker none")
        # What the user typed loads the app just as they meant it, whatever their script does.
        command, env = [sys.executable, *sys.orig_argv[1:]], dict(os.environ)
        if not {"worker", "runworker"} & set(sys.orig_argv) or sys.orig_argv[-1:] != sys.argv[-1:]:
            command = [*integration.worker_command(), *extra_args]
            env["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        return Supervisor(integration, flags, signals, Command(command, env, FIRST_DIRECTORY)).run()
