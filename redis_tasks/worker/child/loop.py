"""The life of a child process: it runs jobs until its supervisor tells it to stop."""

import atexit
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

from redis_tasks.app.application import App
from redis_tasks.app.plugins import each_plugin
from redis_tasks.execution import reporting
from redis_tasks.execution.attempt import current_attempt
from redis_tasks.execution.executor import WatchedExecutor
from redis_tasks.tasks.registry import all_tasks
from redis_tasks.utils.log import ErrorThrottle, log
from redis_tasks.utils.service import Service
from redis_tasks.worker.child import watchdog
from redis_tasks.worker.child.debugger import Debugging
from redis_tasks.worker.child.fetcher import Fetcher
from redis_tasks.worker.child.thread_pool import NUDGE
from redis_tasks.worker.child.watcher import Watchers
from redis_tasks.worker.common import ipc
from redis_tasks.worker.common.green_threads import green_thread_library, refuse_green_threads
from redis_tasks.worker.common.options import ChildConfig
from redis_tasks.worker.common.services import follow_failovers
from redis_tasks.worker.common.signals import die_with
from redis_tasks.worker.common.slot_table import SlotTable

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
_REPORT_EVERY = 0.5


class Child:
    def __init__(self, app: App, config: ChildConfig) -> None:
        self._app, self._config, self._options = app, config, config.options
        for fd in (config.table_fd, config.channel_fd):
            os.set_inheritable(fd, False)
        self._channel = ipc.Channel(socket.socket(fileno=config.channel_fd))
        table = SlotTable(self._options.threads + self._options.coroutines, config.table_fd)
        self._fetcher = Fetcher(
            app, config, table, Watchers(app.broker).add, self._retire_if_due, self._retire
        )
        slots = [slot for pool in self._fetcher.pools for slot in pool.slots]
        self._watchdog = watchdog.Watchdog(table, slots, self._fetcher.coroutines, self._retire)
        self._debugging = Debugging() if self._options.threads == 1 else None
        self._reports = Service("reports", self._report)
        follow_failovers(app.broker)
        table.note_fetcher(time.monotonic(), 0)

    def run(self) -> NoReturn:
        die_with(self._config.supervisor_pid)
        self._handle_signals()
        all_tasks()  # this resolves each task now, so that no job pays for it
        for hook in self._app.hooks.on_start:
            hook()
        for plugin in each_plugin():
            plugin.on_ready()
        self._start_monitor()
        refuse_green_threads()
        gc.freeze()
        self._channel.send(ipc.Ready())
        self._read_messages(0)  # the supervisor may have said stop during the start-up
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
        self._watchdog.has_checked.wait()  # the first job may take the GIL, and keep it
        if self._options.http:
            self._reports.start()
        threads = self._fetcher.threads
        if len(threads.slots) == 1:  # the jobs get the main thread, which some libraries need
            threading.Thread(target=self._fetch_and_exit, name="fetcher", daemon=True).start()
            threads.serve(threads.slots[0])
        for slot in threads.slots:
            threads.start(slot)
        self._fetch_and_exit()

    def _start_monitor(self) -> None:
        """Let Sentry follow the jobs, if the app has set it up by now."""
        if (monitor := reporting.monitor) and (watch := monitor.watcher()):
            monitor.start()
            for pool in self._fetcher.pools:
                pool.executor = WatchedExecutor(self._app, pool.executor.scope, watch)

    def _handle_signals(self) -> None:
        """Install handlers rather than SIG_IGN, which a job's subprocesses would inherit."""

        def after_fork() -> None:
            if attempt := current_attempt.get():
                attempt.forked = True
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

    def _fetch_and_exit(self) -> NoReturn:
        self._fetcher.run()
        if self._options.http:
            self._reports.run_once()
        for hook in reversed([*self._app.hooks.on_stop, *(p.on_stop for p in each_plugin())]):
            try:
                hook()
            except Exception:
                log.exception("a middleware's on_stop failed")
        # A normal exit would wait for any thread that a task has left behind.
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(0)

    def _report(self) -> float:
        """Tell the supervisor what `/health` and `/metrics` need to know."""
        subscriptions = self._fetcher.subscriptions
        report = ipc.Report([each.queue for each in subscriptions if each.failing], [])
        for each in subscriptions:
            while each.stats.taken:
                report.measured.append((each.queue, each.stats.taken.popleft()))
        self._channel.send(report)
        return _REPORT_EVERY

    def _watch(self) -> None:
        """Interrupt the jobs that must end, and listen to the supervisor. This runs in a thread."""
        errors = ErrorThrottle("the watchdog", expected=())
        while True:
            try:
                self._watchdog.check()
                self._read_messages(watchdog.TICK)
                if self._debugging:
                    self._debugging.return_if_done()
                if library := green_thread_library():
                    self._retire(f"a job let {library} patch it, which only a web process may do")
            except Exception as error:
                errors.report(error)
                time.sleep(watchdog.TICK)

    def _read_messages(self, timeout: float) -> None:
        if not ipc.readable([self._channel.socket], timeout):
            return
        messages = self._channel.receive()
        if messages is None:
            os.killpg(0, signal.SIGKILL)  # the supervisor is gone, so nobody renews the leases
        for message in messages or ():
            match message:
                case ipc.Serve(queues):
                    self._fetcher.serve(queues)
                case ipc.Stop():
                    self._fetcher.stop()
                case ipc.Abort():
                    self._fetcher.stop()
                    self._watchdog.aborting = True

    def _retire_if_due(self, jobs: int) -> None:
        """Retire if this many jobs reach `--max-jobs`, or if the process is over `--max-memory`."""
        if self._options.max_jobs and jobs >= self._options.max_jobs:
            self._retire(f"{jobs} jobs")
        elif self._options.max_memory and (used := _peak_megabytes()) > self._options.max_memory:
            self._retire(f"using {used} MB")

    def _retire(self, reason: str) -> None:
        """Finish the running jobs and exit, while the supervisor starts a replacement."""
        if not self._fetcher.stopping:
            log.info("replacing this process after %s", reason)
            self._channel.send(ipc.Retiring())
            self._fetcher.stop()


def _peak_megabytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak >> (20 if sys.platform == "darwin" else 10)
