"""A table in shared memory, in which a child shows its supervisor the jobs that it is running.

Each thread and each coroutine has a slot. Writing to one costs no message and no call to Redis,
and the table can still be read after the child has been killed.
Times are from `time.monotonic()`, which all the processes of a machine share.
"""

import mmap
import os
import struct
from enum import IntEnum
from typing import NamedTuple

from redis_tasks.worker.common.start_log import SPARE_ENTRIES, StartLog

# The table begins with these 8-byte cells. The properties of `SlotTable` explain them.
_FETCHED_AT, _UNACKNOWLEDGED, _WATCHED_AT, _WATCHDOG_THREAD, _GIL_HOLDER = range(5)
_RECORDS_AT = 8 * 5
_RECORD = struct.Struct("dd96p159pB")  # the fields of `SlotRecord`
_NEW_RECORD = struct.Struct("dd96p159px")  # the padding byte sets `state` to RUNNING
_STARTED, _DEADLINE = 0, 1


class SlotState(IntEnum):
    RUNNING = 0
    CANCELLED = 1
    TIMED_OUT = 2
    HELD_UP = 3  # another job is blocking this job's event loop
    IN_DOUBT = 4  # the job is overdue, but another job may have stalled it


class SlotRecord(NamedTuple):
    """One running job. A slot is free while its `started` is 0."""

    started: float
    deadline: float
    job: bytes
    task: bytes
    state: int
    number: int = 0  # the slot's position in the table

    def is_for(self, job_id: str) -> bool:
        return job_id.encode()[:95] == self.job


class SlotTable:
    """Maps the file `fd`, which both processes have open. Without `fd`, nothing is shared."""

    def __init__(self, slots: int, fd: int = -1) -> None:
        self._records_end = self.offset(slots)
        log_at = self._records_end // 8 + slots
        size = 8 * (log_at + slots + SPARE_ENTRIES)
        if fd >= 0:
            os.ftruncate(fd, size)
        self.memory = mmap.mmap(fd, size)
        self.times = memoryview(self.memory).cast("d")
        self._numbers = memoryview(self.memory).cast("q")
        self.threads = self._numbers[self._records_end // 8 : log_at]  # each slot's native id
        self.starts = StartLog(self._numbers[log_at:])

    write_record = staticmethod(_NEW_RECORD.pack_into)

    def offset(self, slot: int) -> int:
        return _RECORDS_AT + slot * _RECORD.size

    def state_offset(self, slot: int) -> int:
        return self.offset(slot + 1) - 1

    def set_state(self, record: SlotRecord, state: SlotState) -> None:
        self.memory[self.state_offset(record.number)] = state

    def running(self) -> list[SlotRecord]:
        """Return the running jobs. One whose record is just being written is left out."""
        first, second = (
            _RECORD.iter_unpack(self.memory[_RECORDS_AT : self._records_end]) for _ in range(2)
        )
        return [
            SlotRecord._make((*fields, number))
            for number, (fields, again) in enumerate(zip(first, second, strict=True))
            if fields[_STARTED] and fields[_DEADLINE] and fields == again
        ]

    def note_fetcher(self, now: float, unacknowledged: int) -> None:
        self.times[_FETCHED_AT], self._numbers[_UNACKNOWLEDGED] = now, unacknowledged

    @property
    def fetched_at(self) -> float:
        """When the child's fetcher last showed that it is alive."""
        return self.times[_FETCHED_AT]

    @property
    def unacknowledged(self) -> int:
        """How many jobs have finished without Redis having heard of it yet."""
        return self._numbers[_UNACKNOWLEDGED]

    def note_watchdog(self, now: float, thread: int) -> None:
        self.times[_WATCHED_AT], self._numbers[_WATCHDOG_THREAD], self.gil_holder = now, thread, 0

    @property
    def watched_at(self) -> float:
        """When the child's watchdog last ran."""
        return self.times[_WATCHED_AT]

    @property
    def watchdog_thread(self) -> int:
        return self._numbers[_WATCHDOG_THREAD]

    @property
    def gil_holder(self) -> int:
        """The thread that the supervisor has seen holding the GIL since `watched_at`, or 0."""
        return self._numbers[_GIL_HOLDER]

    @gil_holder.setter
    def gil_holder(self, thread: int) -> None:
        self._numbers[_GIL_HOLDER] = thread
