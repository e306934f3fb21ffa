"""What the thread pool and the async pool have in common: a queue of jobs, and slots for them."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import setitem
from queue import Empty, SimpleQueue

from redis_tasks.errors import Interrupt
from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.executor import Executor
from redis_tasks.worker.common.slot_table import SlotState, SlotTable

QUICK = 0.005  # a job that takes longer is acknowledged before its thread starts another
HOLD_LIMIT = 0.035  # a job that hasn't started by then goes back, and is in Redis within 50 ms


class Slot(ABC):
    """A place for one running job, with its record in the slot table."""

    def __init__(self, table: SlotTable, number: int) -> None:
        self.attempt: Attempt | None = None  # it is set only while the job can be interrupted
        self._table, self._number, self.starts = table, number, table.starts
        self._memory, self._times = table.memory, table.times
        self._offset, self._state_offset = table.offset(number), table.state_offset(number)
        self._started_index = self._offset // 8
        # Every job calls these two, and a `partial` is quicker than a method.
        self._write = partial(table.write_record, table.memory, self._offset)
        self.end = partial(setitem, table.times, self._started_index, 0.0)  # this frees the slot

    def begin(self, attempt: Attempt, now: float) -> bool:
        """Record that the job starts here. Return False if it must go back to its queue instead."""
        if now > attempt.start_by or attempt.revoked or attempt.context.stopping:
            return False
        if not (attempt.may_rerun or self.starts.add(attempt)):
            return False
        job, attempt.timer, attempt.started_at = attempt.job, self, now
        deadline = now + attempt.time_limit
        self._write(now, deadline, job.id.encode(), job.task.encode())
        return True

    @property
    def deadline(self) -> float:
        return float(self._times[self._started_index + 1])

    def move_deadline(self, attempt: Attempt, deadline: float) -> None:
        # Don't add a function call here or in `mark`. CPython switches threads only at calls and
        # loops, so no other job can take the slot between the check and the write.
        if self.attempt is attempt and not attempt.interrupt:
            self._times[self._started_index + 1] = deadline

    def mark(self, attempt: Attempt, state: SlotState) -> None:
        """Tell the supervisor what state the job is in."""
        if self.attempt is attempt and not attempt.interrupt:
            self._memory[self._state_offset] = state

    @property
    def native_id(self) -> int:
        """The operating system's id of the thread that runs this slot's jobs."""
        return self._table.threads[self._number]

    def bind_to_thread(self) -> None:
        """Record that the calling thread runs this slot's jobs."""
        self._table.threads[self._number] = threading.get_native_id()

    @abstractmethod
    def interrupt(self, attempt: Attempt, reason: type[Interrupt]) -> None:
        """Raise `reason` in the job if it is still here, at most once. Any thread may call this."""


class WorkerPool:
    """The fetcher calls these methods. Jobs' threads touch only `todo`, `finished` and a slot."""

    slots: Sequence[Slot]

    def __init__(self, executor: Executor, wake_fetcher: Callable[[], None]) -> None:
        self.todo: SimpleQueue[Attempt] = SimpleQueue()
        self.finished: deque[Attempt] = deque()  # those that didn't start come back here too
        self.outstanding = 0  # how many jobs were submitted and haven't been collected
        self.prefetch = 0  # how many jobs may wait here beyond the free slots
        self.executor, self._wake_fetcher = executor, wake_fetcher
        self._submitted = 0
        self._batches: deque[tuple[int, float]] = deque()  # `_submitted` after each, and its time

    @property
    def free(self) -> int:
        """How many slots have no job. It is negative while prefetched jobs are waiting."""
        return len(self.slots) - self.outstanding

    def submit(self, attempts: list[Attempt], now: float) -> None:
        self.outstanding += len(attempts)
        self._submitted += len(attempts)
        self._batches.append((self._submitted, now))
        deque(map(self.todo.put, attempts), maxlen=0)  # this is a faster `for` loop

    def collect(self, now: float) -> tuple[list[Attempt], list[Attempt]]:
        """Take out the jobs that have run, and those that have come back without starting."""
        take = self.finished.popleft
        attempts = [take() for _ in range(len(self.finished))]
        self.outstanding -= len(attempts)
        ran = [attempt for attempt in attempts if attempt.outcome]
        return ran, [a for a in attempts if not a.outcome] if len(ran) < len(attempts) else []

    def longest_wait(self, now: float) -> float:
        """Return for how long the first job that hasn't started has been here."""
        taken = self._submitted - self.todo.qsize()
        while self._batches and self._batches[0][0] <= taken:
            self._batches.popleft()
        return now - self._batches[0][1] if self._batches else 0.0

    def prefetch_is_stale(self, now: float) -> bool:
        """Return whether a job has waited here for so long that another worker should have it."""
        return self.longest_wait(now) > HOLD_LIMIT

    def take_back(self) -> None:
        """Withdraw every job that hasn't started, so that `collect` returns it."""
        with suppress(Empty):
            while True:
                self.finished.append(self.todo.get_nowait())
