"""The life of a child process: it runs jobs until its supervisor says stop."""

import atexit
import ctypes
import gc
import os
import resource
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

from redis_tasks.app.application import Integration
from redis_tasks.execution.attempt import current_attempt
from redis_tasks.execution.transitions import log
from redis_tasks.tasks.registry import registry
from redis_tasks.worker.child import watchdog
from redis_tasks.worker.child.fetcher import Fetcher
from redis_tasks.worker.child.reports import send_report
from redis_tasks.worker.child.thread_pool import NUDGE
from redis_tasks.worker.common import ipc, startup
from redis_tasks.worker.common.logs import ErrorThrottle
from redis_tasks.worker.common.options import ChildConfig
from redis_tasks.worker.common.slot_table import SlotTable
from redis_tasks.worker.common.terminal import Debugging
from redis_tasks.worker.supervisor import services

_PR_SET_PDEATHSIG = 1
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)


class Child:
    def __init__(self, integration: Integration, config: ChildConfig) -> None:
        self._config, self._flags = config, config.flags
        for fd in (config.table_fd, config.channel_fd):
            os.set_inheritable(fd, False)
        self._channel = ipc.Channel(socket.socket(fileno=config.channel_fd))
        table = SlotTable(config.table_fd, self._flags.threads + self._flags.coroutines)
        self._fetcher = Fetcher(integration, config, table, self._retire_if_worn_out, self._retire)
        slots = [slot for pool in self._fetcher.pools for slot in pool.slots]
        self._watchdog = watchdog.Watchdog(table, slots, self._fetcher.coroutines, self._retire)
        self._debugging = Debugging() if self._flags.threads == 1 else None
        self._hooks = integration.hooks
        services.follow_failovers(integration.broker)
        table.stamp(time.monotonic(), 0)

    def run(self) -> NoReturn:
        die_with(self._config.supervisor)
        self._handle_signals()
        for task in list(registry.values()):
            task.plan()  # so that no job pays for it
        for hook in self._hooks["on_start"]:
            hook()
        startup.refuse_green_threads()
        gc.freeze()
        threads = self._fetcher.threads
        self._channel.say(ipc.READY)
        self._obey(0)  # it may have been stopped while it started
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
        self._watchdog.has_checked.wait()  # the first job may take the GIL, and keep it
        if self._flags.http:
            services.repeat("reports", self._report)
        if len(threads.slots) == 1:
            threading.Thread(target=self._feed, name="feeder", daemon=True).start()
            threads.serve(threads.slots[0])
        for slot in threads.slots:
            threads.start(slot)
        self._feed()

    def _handle_signals(self) -> None:
        """Handlers, not SIG_IGN, which a job's subprocesses would inherit."""

        def after_fork() -> None:
            if run := current_attempt.get():
                run.forked = True
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)

        def stop(number: int, frame: object) -> None:
            if number == signal.SIGINT and self._debugging and self._debugging.is_on_main_thread():
                raise KeyboardInterrupt
            self._fetcher.stop()

        for number in _STOP_SIGNALS:
            signal.signal(number, stop)
        signal.signal(NUDGE, lambda *_: None)
        os.register_at_fork(after_in_child=after_fork)

    def _feed(self) -> NoReturn:
        self._fetcher.run()
        if self._flags.http:
            self._report()
        for hook in reversed(self._hooks["on_stop"]):
            try:
                hook()
            except Exception:
                log.exception("a middleware's on_stop failed")
        # Not a normal exit, which would wait for any thread that a task has left behind.
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(0)

    def _report(self) -> float:
        return send_report(self._channel, self._fetcher.subscriptions)

    def _watch(self) -> None:
        """Listens to the supervisor, and interrupts the jobs that must end."""
        errors = ErrorThrottle("the watchdog")
        while True:
            try:
                self._watchdog.check()
                self._obey(watchdog.TICK)
                if self._debugging:
                    self._debugging.return_if_done()
                if library := startup.green_thread_library():
                    self._retire(f"a job let {library} patch it, which only a web process may do")
            except Exception as error:
                errors.report(error, expected=False)
                time.sleep(watchdog.TICK)

    def _obey(self, wait: float) -> None:
        if not ipc.readable([self._channel.socket], wait):
            return
        messages = self._channel.listen()
        if messages is None:
            os.killpg(0, signal.SIGKILL)  # nobody is renewing our leases any more
        for word, *rest in messages or ():
            if word == ipc.SERVE:
                self._fetcher.serve(rest)
            else:
                self._fetcher.stop()
                self._watchdog.aborting |= word == ipc.ABORT

    def _retire_if_worn_out(self, begun: int) -> None:
        if self._flags.max_jobs and begun >= self._flags.max_jobs:
            self._retire(f"{begun} jobs")
        elif self._flags.max_memory and (used := _peak_megabytes()) > self._flags.max_memory:
            self._retire(f"using {used} MB")

    def _retire(self, reason: str) -> None:
        """Finish the running jobs and exit, while the supervisor starts a replacement."""
        if not self._fetcher.stopping:
            log.info("replacing this process after %s", reason)
            self._channel.say(ipc.RETIRING)
            self._fetcher.stop()


def _peak_megabytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak >> (20 if sys.platform == "darwin" else 10)


def die_with(supervisor: int) -> None:
    """Elsewhere than on Linux the watchdog does this, once no task holds the GIL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != supervisor:
        os._exit(1)
