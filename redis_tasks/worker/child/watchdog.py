"""Interrupts a child's jobs that must end. Time that another job took from one doesn't count."""

import threading
from collections.abc import Callable
from time import monotonic

from redis_tasks.errors import Cancelled, JobTimeout, Requeue
from redis_tasks.utils.clock import NEVER
from redis_tasks.worker.child.async_pool import AsyncPool
from redis_tasks.worker.child.pool import Slot, Work
from redis_tasks.worker.common.slot_table import SlotState, SlotTable

TICK = 0.05
_STALL = 0.25  # a check that is this late shows that the process couldn't run
_LONG_STALL = 2.0  # by then the supervisor has named the thread that holds the GIL, if one does
_MAX_BLOCK = 5.0

Running = dict[Work, Slot]


class Watchdog:
    def __init__(
        self,
        table: SlotTable,
        slots: list[Slot],
        coroutines: AsyncPool,
        retire: Callable[[str], None],
    ) -> None:
        self._retire, self._blocked_for = retire, 0.0
        self.aborting = False
        self._table, self._slots, self._coroutines = table, slots, coroutines
        self._checked = NEVER
        self.has_checked = threading.Event()

    def check(self) -> None:
        """Call this every TICK."""
        now = monotonic()
        since, self._checked = min(self._checked, now), now
        running = {run: slot for slot in self._slots if (run := slot.run)}
        held_up: Running = {}
        if now - since > _STALL:
            self._after_stall(running, since)
        else:
            held_up = self._check_loop(running, since)
        for run, slot in running.items():
            if run.cancelled:
                slot.move_deadline(run, now)
                slot.mark(run, SlotState.CANCELLED)
                slot.interrupt(run, Cancelled)
            elif now > slot.deadline > 0:
                slot.mark(run, SlotState.IN_DOUBT if run.rivals else SlotState.TIMED_OUT)
                slot.interrupt(run, JobTimeout)
            elif self.aborting:
                slot.interrupt(run, Requeue)
            else:
                slot.mark(run, SlotState.HELD_UP if run in held_up else SlotState.RUNNING)
        if self._coroutines.executor.is_clogged():
            self._retire("interrupted jobs left too many calls of `to_thread` running")
        self._table.note_watchdog(now, threading.get_native_id())
        self.has_checked.set()

    def _after_stall(self, running: Running, since: float) -> None:
        """A thread has held the GIL, or the process was stopped."""
        if holder := self._table.gil_holder:
            on_holder = {run: slot for run, slot in running.items() if slot.native_id == holder}
            self._give_back({r: s for r, s in running.items() if r not in on_holder}, since)
            if len(on_holder) > 1:
                self._give_back_in_doubt(on_holder, since)
        elif len(running) > 1 or self._checked - since > _LONG_STALL:
            self._give_back_in_doubt(running, since)

    def _check_loop(self, running: Running, since: float) -> Running:
        """Returns the jobs that can't go on because another is blocking the event loop."""
        on_loop = {run: slot for run, slot in running.items() if run.on_loop}
        if self._coroutines.is_turning():
            self._blocked_for = 0.0
            return {}
        blocker = self._coroutines.running_job()
        if isinstance(blocker, Work) and blocker in on_loop:
            del on_loop[blocker]
            self._give_back(on_loop, since)
            return on_loop
        if on_loop and not blocker:
            self._give_back_in_doubt(on_loop if len(on_loop) > 1 else {}, since)
            return {}
        # The blocker is no running job's, so no timeout will end it.
        self._give_back(on_loop, since)
        self._blocked_for += self._checked - since
        if self._blocked_for < _MAX_BLOCK:
            return {}
        self._retire("a task that an earlier job left behind blocked the event loop")
        return on_loop

    def _give_back(self, innocent: Running, since: float) -> None:
        for run, slot in innocent.items():
            slot.move_deadline(run, slot.deadline + self._time_lost(slot, since))

    def _give_back_in_doubt(self, suspects: Running, since: float) -> None:
        """One of these may be the cause, so each gets back at most about one timeout."""
        for run, slot in suspects.items():
            if run.given_back < run.time_limit:
                run.given_back += self._time_lost(slot, since)
                self._give_back({run: slot}, since)
            elif len(suspects) > 1:
                run.rivals = len(suspects)

    def _time_lost(self, slot: Slot, since: float) -> float:
        return max(0.0, self._checked - max(since, slot.started))
