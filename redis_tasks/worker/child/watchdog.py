"""Interrupts a child's jobs when they are overdue or cancelled, or when the grace period is over.

One job can stall the others, by holding the GIL or by blocking the event loop. So the watchdog
first extends the deadlines of the jobs that lost time through no fault of their own.
"""

import threading
from collections.abc import Callable
from time import monotonic

from redis_tasks.errors import Cancelled, JobTimeout, Requeue
from redis_tasks.execution.attempt import Attempt
from redis_tasks.utils.clock import NEVER
from redis_tasks.worker.child.async_pool import AsyncPool
from redis_tasks.worker.child.pool import Slot
from redis_tasks.worker.common.slot_table import SlotState, SlotTable

TICK = 0.05
_STALL = 0.25  # a check that comes this late shows that the process couldn't run
_LONG_STALL = 2.0  # by this time the supervisor has named the thread that holds the GIL, if any
_MAX_BLOCK = 5.0  # how long code that belongs to no running job may block the event loop

Running = dict[Attempt, Slot]


class Watchdog:
    def __init__(
        self,
        table: SlotTable,
        slots: list[Slot],
        coroutines: AsyncPool,
        retire: Callable[[str], None],
    ) -> None:
        self.aborting = False  # the grace period is over, so every job must be handed back
        self.has_checked = threading.Event()
        self._table, self._slots, self._coroutines, self._retire = table, slots, coroutines, retire
        self._checked_at = NEVER
        self._blocked_for = 0.0

    def check(self) -> None:
        """Look at every running job. Call this every TICK."""
        now = monotonic()
        since, self._checked_at = min(self._checked_at, now), now
        running = {attempt: slot for slot in self._slots if (attempt := slot.attempt)}
        held_up: Running = {}
        if now - since > _STALL:
            self._after_stall(running, since)
        else:
            held_up = self._check_loop(running, since)
        for attempt, slot in running.items():
            if attempt.is_cancelled:
                slot.move_deadline(attempt, now)
                slot.mark(attempt, SlotState.CANCELLED)
                slot.interrupt(attempt, Cancelled)
            elif now > slot.deadline > 0:
                in_doubt = attempt.stall_suspects
                slot.mark(attempt, SlotState.IN_DOUBT if in_doubt else SlotState.TIMED_OUT)
                slot.interrupt(attempt, JobTimeout)
            elif self.aborting:
                slot.interrupt(attempt, Requeue)
            else:
                slot.mark(attempt, SlotState.HELD_UP if attempt in held_up else SlotState.RUNNING)
        if self._coroutines.offload_pool.is_clogged():
            self._retire("interrupted jobs left too many calls of `to_thread` running")
        self._table.note_watchdog(now, threading.get_native_id())
        self.has_checked.set()

    def _after_stall(self, running: Running, since: float) -> None:
        """Extend deadlines after a thread has held the GIL, or the process has been stopped."""
        if holder := self._table.gil_holder:
            on_holder = {a: slot for a, slot in running.items() if slot.native_id == holder}
            self._extend({a: slot for a, slot in running.items() if a not in on_holder}, since)
            if len(on_holder) > 1:
                self._extend_suspects(on_holder, since)
        elif len(running) > 1 or self._checked_at - since > _LONG_STALL:
            self._extend_suspects(running, since)

    def _check_loop(self, running: Running, since: float) -> Running:
        """Return the jobs that can't go on because other code is blocking the event loop."""
        on_loop = {attempt: slot for attempt, slot in running.items() if attempt.on_loop}
        if self._coroutines.is_responsive():
            self._blocked_for = 0.0
            return {}
        blocker = self._coroutines.running_job()
        if blocker and blocker in on_loop:
            del on_loop[blocker]
            self._extend(on_loop, since)
            return on_loop
        if on_loop and not blocker:
            self._extend_suspects(on_loop if len(on_loop) > 1 else {}, since)
            return {}
        # The blocking code belongs to no running job, so no timeout will end it.
        self._extend(on_loop, since)
        self._blocked_for += self._checked_at - since
        if self._blocked_for < _MAX_BLOCK:
            return {}
        self._retire("a task that an earlier job left behind blocked the event loop")
        return on_loop

    def _extend(self, innocent: Running, since: float) -> None:
        for attempt, slot in innocent.items():
            slot.move_deadline(attempt, slot.deadline + self._time_lost(attempt, since))

    def _extend_suspects(self, suspects: Running, since: float) -> None:
        """Extend each deadline by about one timeout at most, since any job may be the cause."""
        for attempt, slot in suspects.items():
            if attempt.extra_time < attempt.time_limit:
                attempt.extra_time += self._time_lost(attempt, since)
                self._extend({attempt: slot}, since)
            elif len(suspects) > 1:
                attempt.stall_suspects = len(suspects)

    def _time_lost(self, attempt: Attempt, since: float) -> float:
        return max(0.0, self._checked_at - max(since, attempt.started_at))
