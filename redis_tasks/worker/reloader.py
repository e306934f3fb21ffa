"""Implements `--reload`: runs the worker as a subprocess, and restarts it when the source changes.

This process imports no task, so it survives an edit that breaks the app.
"""

import os
import signal
import subprocess
import sys
from contextlib import closing

from watchfiles import PythonFilter, watch

from redis_tasks.utils.directory import FIRST_DIRECTORY
from redis_tasks.utils.log import one_line
from redis_tasks.worker.common.logs import announce
from redis_tasks.worker.common.options import RELOADER_VARIABLE
from redis_tasks.worker.common.signals import Signals

_TICK_MS = 100


def run_reloader() -> int:
    """Run and restart the worker until a stop signal, and return the exit code."""
    signals = Signals()
    roots = {FIRST_DIRECTORY, *filter(os.path.isdir, sys.path[:1])}  # manage.py may be elsewhere
    ticks = watch(
        *roots,
        watch_filter=PythonFilter(),
        rust_timeout=_TICK_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    worker: subprocess.Popen[bytes] | None = None
    stale = True
    with signals.installed(), closing(ticks):
        for changes in ticks:
            if changes and not signals.stop:
                stale = True
                announce(f"reloading: {one_line(os.path.relpath(min(changes)[1]))} changed")
            if worker and (code := worker.poll()) is not None:
                if signals.stop:
                    return _exit_code(code)
                if not stale:
                    announce(f"the worker exited with code {code}; waiting for a change", "ERROR")
                worker = None
            if worker:
                if stale or signals.stop:  # the worker treats a repeated signal as one stop
                    worker.send_signal(signal.SIGQUIT if signals.stop_now else signal.SIGTERM)
            elif signals.stop:
                break
            elif stale:
                env = os.environ | {RELOADER_VARIABLE: str(os.getpid())}
                command = [sys.executable, *sys.orig_argv[1:]]
                worker, stale = subprocess.Popen(command, cwd=FIRST_DIRECTORY, env=env), False
    return _exit_code(None)


def _exit_code(code: int | None) -> int:
    # Announce the stop if the worker couldn't: it was down, or had no signal handlers yet.
    if code is None or code < 0:
        announce("worker stopped")
        return 0
    return code
