"""Runs plain jobs on a fixed number of threads."""

import ctypes
import signal
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from time import monotonic
from typing import Any

from redis_tasks.errors import Interrupt
from redis_tasks.execution import queries
from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.executor import Executor
from redis_tasks.execution.outcome import PLAIN_SUCCESS, Outcome
from redis_tasks.utils.log import log, one_line
from redis_tasks.worker.child.governor import Governor
from redis_tasks.worker.child.pool import QUICK, Slot, WorkerPool
from redis_tasks.worker.common.slot_table import SlotTable

NUDGE = signal.SIGURG  # this signal ends a system call on the main thread, and does nothing else
_PREFETCH_WORK = 0.004  # the pool prefetches about this many seconds of work
_MAX_PREFETCH = 992  # about two exchanges, so that one runs while the other is fetched


class ThreadSlot(Slot):
    def __init__(self, table: SlotTable, number: int) -> None:
        super().__init__(table, number)
        self._thread = 0
        self._lock = threading.Lock()

    def bind_to_thread(self) -> None:
        super().bind_to_thread()
        self._thread = threading.get_ident()

    def guard(self, scope: Any, call: Any, attempt: Attempt) -> BaseException | None:
        """The executor's `Guard`. Keep this in one piece: its order makes an interrupt safe."""
        try:
            try:
                self.attempt = attempt
                scope(call, attempt)
            finally:
                self.attempt = None
                if attempt.interrupt:
                    self._absorb_interrupt()
        except BaseException as error:
            self.attempt = None
            return error
        return None

    def interrupt(self, attempt: Attempt, reason: type[Interrupt]) -> None:
        if attempt.interrupt:
            return
        with self._lock:
            # This marks the attempt and then looks at the slot, and `guard` does the opposite. So
            # either this sees that the job has left, or `guard` sees the mark.
            attempt.interrupt = reason
            if self.attempt is attempt:
                raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
                raise_in_thread(ctypes.c_ulong(self._thread), ctypes.py_object(reason))
                if self._thread == threading.main_thread().ident:
                    signal.pthread_kill(self._thread, NUDGE)
        queries.cancel(attempt)

    def _absorb_interrupt(self) -> None:
        """Make an interrupt that is on its way land here, and not in the next job."""
        with self._lock:
            pass
        (lambda: None)()  # Python delivers a pending exception when it enters a function


class ThreadPool(WorkerPool):
    """Has one thread for each slot.

    `fetch_inline` takes a turn of the fetcher in the calling thread. `retire` asks for a new child.
    """

    slots: list[ThreadSlot]

    def __init__(
        self,
        executor: Executor,
        table: SlotTable,
        count: int,
        wake_fetcher: Callable[[], None],
        fetch_inline: Callable[[], None],
        retire: Callable[[str], None],
    ) -> None:
        super().__init__(executor, wake_fetcher)
        self._fetch_inline, self._retire = fetch_inline, retire
        self.slots = [ThreadSlot(table, number) for number in range(count)]
        self._recent_seconds, self._recent_jobs = 0.0, 0.0  # each batch halves the older totals
        self.governor = Governor()

    def collect(self, now: float) -> tuple[list[Attempt], list[Attempt]]:
        """Also tell the governor, and set `prefetch` from how long the recent jobs took."""
        ran, unstarted = super().collect(now)
        times = [attempt.elapsed for attempt in ran]
        any_quick = any(seconds < QUICK for seconds in times)
        self.governor.update(now, len(ran), any_quick, self.longest_wait(now))
        if unstarted:  # too many were prefetched
            self._recent_seconds, self._recent_jobs = QUICK, 1.0
        elif ran:
            seconds = min(sum(times), 4 * QUICK * len(ran))
            self._recent_seconds = self._recent_seconds / 2 + seconds
            self._recent_jobs = self._recent_jobs / 2 + len(ran)
        fitting = _PREFETCH_WORK * self._recent_jobs / (self._recent_seconds + 1e-9)
        self.prefetch = min(int(fitting), _MAX_PREFETCH)
        return ran, unstarted

    def prefetch_is_stale(self, now: float) -> bool:
        return super().prefetch_is_stale(now) and self.free < 0

    def start(self, slot: ThreadSlot) -> None:
        name = f"job:{self.slots.index(slot)}"
        threading.Thread(target=self.serve, args=[slot], name=name, daemon=True).start()

    def serve(self, slot: ThreadSlot) -> None:
        """Run jobs until a new thread takes the slot over. On the main thread it never returns."""
        slot.bind_to_thread()
        # Local names are faster than attributes, and this loop runs for every job.
        todo, hand_in, wake_fetcher = self.todo, self.finished.append, self._wake_fetcher
        begin, guard, end, run = slot.begin, slot.guard, slot.end, self.executor.run
        governor, is_first = self.governor, slot is self.slots[0]
        settled: SimpleQueue[None] = SimpleQueue()
        while True:
            attempt = todo.get()
            if not begin(attempt, monotonic()):
                hand_in(attempt)
                wake_fetcher()
                continue
            outcome = run(attempt, guard)
            if attempt.start_entry:
                slot.starts.note_outcome(attempt)
            end()
            if attempt.elapsed > QUICK:
                # Wait for the acknowledgement, so that a crash in the next job can't repeat this.
                attempt.on_settled = partial(settled.put, None)
                hand_in(attempt)
                self._fetch_inline()
                settled.get()
            else:
                hand_in(attempt)
                if todo.empty():
                    wake_fetcher()
            is_unusual = outcome is not PLAIN_SUCCESS or attempt.interrupt or attempt.left_loop
            if is_unusual and self._replace_thread(slot, attempt, outcome):
                return
            del attempt, outcome  # an idle thread shouldn't keep a large job in memory
            if governor.solo and not is_first:
                governor.rest()

    def _replace_thread(self, slot: ThreadSlot, attempt: Attempt, outcome: Outcome) -> bool:
        """Start a new thread for the slot if the job may have left this one in a bad state."""
        if not (outcome.is_failure or attempt.interrupt or attempt.left_loop):
            return False
        if len(self.slots) == 1:  # the main thread can be replaced only with its whole process
            if attempt.left_loop:
                self._retire(f"{one_line(attempt.job.task)} left an event loop running")
            return False
        try:
            self.executor.scope.end_thread()
        except Exception:
            log.exception("cleaning up a thread failed")
        try:
            self.start(slot)
        except RuntimeError as error:
            self._retire(f"a thread couldn't be started: {error}")
        return True
