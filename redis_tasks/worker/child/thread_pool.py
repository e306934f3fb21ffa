"""Runs plain functions, each on one of a fixed number of threads."""

import ctypes
import signal
import threading
from collections.abc import Callable
from contextvars import Context
from queue import SimpleQueue
from time import monotonic

from redis_tasks.app.application import App
from redis_tasks.errors import Interrupt
from redis_tasks.execution import queries
from redis_tasks.utils.log import log, one_line
from redis_tasks.worker.child.pool import PREFETCH_WORK, QUICK, Slot, Work, WorkerPool
from redis_tasks.worker.common.slot_table import SlotTable

NUDGE = signal.SIGURG  # ends a system call on the main thread; otherwise ignored
_MAX_PREFETCH = 992  # two exchanges' worth: one runs while Redis fetches the other


class ThreadSlot(Slot):
    def __init__(self, table: SlotTable, row: int) -> None:
        super().__init__(table, row)
        self.thread = 0
        self._lock = threading.Lock()

    def interrupt(self, run: Work, reason: type[Interrupt]) -> None:
        if run.interrupt:
            return
        with self._lock:
            # Mark first and look second. The thread does the opposite, so either this sees that
            # the job has left, or the thread sees the mark and calls `absorb_interrupt`.
            run.interrupt = reason
            if self.run is run:
                raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
                raise_in_thread(ctypes.c_ulong(self.thread), ctypes.py_object(reason))
                if self.thread == threading.main_thread().ident:
                    signal.pthread_kill(self.thread, NUDGE)
        queries.cancel(run)

    def absorb_interrupt(self) -> None:
        """Let an interrupt that is on its way land here, and not in the next job."""
        with self._lock:
            pass
        (lambda: None)()  # Python delivers it on entering a function


class ThreadPool(WorkerPool):
    def __init__(
        self,
        app: App,
        table: SlotTable,
        wake: Callable[[], None],
        fetch_inline: Callable[[], None],
        retire: Callable[[str], None],
        count: int,
    ) -> None:
        super().__init__(app, table, wake)
        self._fetch_inline, self._retire = fetch_inline, retire
        self.slots = [ThreadSlot(table, row) for row in range(count)]
        self._work, self._jobs = 0.0, 0.0  # recent totals, fading

    def collect(self) -> list[Work]:
        runs = super().collect()
        if runs:
            lengths = [run.elapsed for run in runs]
            if min(lengths) < 0:  # some came back unstarted: the estimate was wrong
                self._work, self._jobs = QUICK, 1.0
            else:
                self._work = self._work / 2 + min(sum(lengths), 4 * QUICK * len(runs))
                self._jobs = self._jobs / 2 + len(runs)
            fitting = PREFETCH_WORK * self._jobs / (self._work + 1e-9)
            self.prefetch = min(int(fitting), _MAX_PREFETCH)
        return runs

    def prefetch_is_stale(self, now: float) -> bool:
        return super().prefetch_is_stale(now) and self.free < 0

    def start(self, slot: ThreadSlot) -> None:
        name = f"job:{self.slots.index(slot)}"
        threading.Thread(target=self.serve, args=[slot], name=name, daemon=True).start()

    def serve(self, slot: ThreadSlot) -> None:
        """Run jobs until another thread has taken the slot over. The main thread never returns."""
        slot.thread = threading.get_ident()
        slot.take_thread()
        todo, finish, wake, wrap = (
            self.todo,
            self.finished.append,
            self._wake,
            self._scope.run,
        )
        write_record, memory, times = (
            self._table.write_record,
            self._table.memory,
            self._table.times,
        )
        offset, started_at, invoke = slot.offset, slot.started_at, self._invoke
        acknowledgements: SimpleQueue[None] = SimpleQueue()
        while True:
            run = todo.get()
            started = monotonic()
            if self.closed or started > run.start_by:
                finish(run)
                wake()
                continue
            job, error, run.slot = run.job, None, slot
            write_record(
                memory,
                offset,
                started,
                started + run.time_limit,
                job.id.encode(),
                job.task.encode(),
            )
            try:
                try:
                    slot.run = run
                    Context().run(wrap, invoke, run)
                finally:
                    slot.run = None
                    if run.interrupt:
                        slot.absorb_interrupt()
            except BaseException as caught:
                slot.run, error = None, caught
            times[started_at] = 0.0
            run.elapsed = elapsed = monotonic() - started
            run.outcome = self._judge(run, error)
            if elapsed > QUICK:
                run.acknowledged = lambda: acknowledgements.put(None)
                finish(run)
                self._fetch_inline()
                acknowledgements.get()
            else:
                finish(run)
                if todo.empty():
                    wake()
            if (error is not None or run.interrupt or run.left_loop) and self._replace(slot, run):
                return
            del run, job, error  # an idle thread shouldn't keep a large job alive

    def _replace(self, slot: ThreadSlot, run: Work) -> bool:
        """Start a new thread for the slot, if `run` may have left this one in a bad state."""
        if not (run.failed or run.interrupt or run.left_loop):
            return False
        if len(self.slots) == 1:  # the main thread can be replaced only with its process
            if run.left_loop:
                self._retire(f"{one_line(run.job.task)} left an event loop running")
            return False
        try:
            self._scope.end_thread()
        except Exception:
            log.exception("cleaning up a thread failed")
        try:
            self.start(slot)
        except RuntimeError as error:
            self._retire(f"a thread couldn't be started: {error}")
        return True
