"""What the threads and the event loop have in common: a line of jobs, and slots to run them in."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from redis_tasks.app.application import App
from redis_tasks.errors import Interrupt
from redis_tasks.execution import transitions
from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.executor import invokers
from redis_tasks.execution.quarantine import Crash
from redis_tasks.protocol.commands import Settlement
from redis_tasks.utils.clock import NEVER
from redis_tasks.worker.common.slot_table import SlotState, SlotTable

QUICK = 0.005  # a job that takes longer is acknowledged before its thread starts another
HOLD_LIMIT = 0.035  # for a job that hasn't started; leaves time to return it within 50 ms
PREFETCH_WORK = 0.004


class Work(Attempt):
    """A run in a worker."""

    slot: "Slot | None" = None  # once it has started
    start_by: float = 0.0  # while this hasn't passed, the lease is certainly ours
    time_limit: float = NEVER
    given_back: float = 0.0  # time added to its deadline for stalls that it may have caused
    outcome: Settlement | None = None
    cancelled: bool = False
    acknowledged: Callable[[], None] | None = None


class Slot:
    """One row of the board, and the job that is running in it."""

    def __init__(self, table: SlotTable, row: int) -> None:
        self.run: Work | None = None
        self._table = table
        self.offset = table.offset(row)
        self.started_at = self.offset // 8
        self._row, self._state_at = row, table.state_offset(row)

    @property
    def native_id(self) -> int:
        """The thread that runs the slot's jobs, as the system numbers it."""
        return self._table.threads[self._row]

    def take_thread(self) -> None:
        """Show that the calling thread runs the slot's jobs."""
        self._table.threads[self._row] = threading.get_native_id()

    @property
    def started(self) -> float:
        return float(self._table.times[self.started_at])

    @property
    def deadline(self) -> float:
        return float(self._table.times[self.started_at + 1])

    def move_deadline(self, run: Work, deadline: float) -> None:
        # Don't add a call here or in `mark`. Python switches threads only at calls and loops, so no
        # other job can take the row between the check and the write.
        if self.run is run and not run.interrupt:
            self._table.times[self.started_at + 1] = deadline

    def mark(self, run: Work, state: SlotState) -> None:
        if self.run is run and not run.interrupt:
            self._table.memory[self._state_at] = state

    def interrupt(self, run: Work, reason: type[Interrupt]) -> None:
        """Raise in `run` if it is still here, at most once. Safe from any thread."""
        raise NotImplementedError


class WorkerPool:
    """The feeder owns the counts. The runners touch only `todo`, `finished` and their slots."""

    def __init__(self, app: App, table: SlotTable, wake: Callable[[], None]) -> None:
        self.todo: SimpleQueue[Work] = SimpleQueue()
        self.finished: deque[Work] = deque()
        self.slots: list[Any] = []
        self.outstanding = 0  # handed to the crew and not yet collected
        self.prefetch = 0
        self.closed = False
        self._scope, self._table, self._wake = app.framework.worker_scope(), table, wake
        self._invoke, self._ainvoke = invokers(app)
        self._given = 0
        self._batches: deque[tuple[int, float]] = deque()  # `_given` after each, and its time

    @property
    def free(self) -> int:
        return len(self.slots) - self.outstanding

    def give(self, runs: list[Work], now: float) -> None:
        self.outstanding += len(runs)
        self._given += len(runs)
        self._batches.append((self._given, now))
        deque(map(self.todo.put, runs), maxlen=0)

    def collect(self) -> list[Work]:
        take = self.finished.popleft
        runs = [take() for _ in range(len(self.finished))]
        self.outstanding -= len(runs)
        return runs

    def prefetch_is_stale(self, now: float) -> bool:
        taken = self._given - self.todo.qsize()
        while self._batches and self._batches[0][0] <= taken:
            self._batches.popleft()
        return bool(self._batches) and now - self._batches[0][1] > HOLD_LIMIT

    def take_back(self) -> None:
        """Turn every job that hasn't started into a finished one that never ran."""
        with suppress(Empty):
            while True:
                self.finished.append(self.todo.get_nowait())

    def _judge(self, run: Work, error: BaseException | None) -> Settlement:
        try:
            if error is None:
                return transitions.after_success(run)
            return transitions.after_error(run, error, run.host.redis_time())
        except BaseException as errors:
            transitions.note(logging.ERROR, run, "ended in a way that can't be recorded", errors)
            time.sleep(1)
            crash = Crash("couldn't record how it ended", isolated=True)
            return transitions.safely(transitions.after_crash, run, crash, run.history.progress)
