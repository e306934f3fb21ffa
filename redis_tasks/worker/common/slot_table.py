"""A table in shared memory, where a child shows what it runs without a message or a write to Redis.

Times are `time.monotonic()`, which all processes of a machine share.
"""

import mmap
import os
import struct
from enum import IntEnum
from typing import NamedTuple

_HEADER = struct.Struct("dq")  # the feeder's last sign of life; jobs finished but unacknowledged
_PULSE, _WATCHDOG, _GIL_HOLDER = 2, 3, 4  # the next 8-byte cells; see the properties below
_ROWS_AT = 8 * 5
_ROW = struct.Struct("dd96p159pB")  # see Row. It is free if `started` is 0.
_NEW_ROW = struct.Struct("dd96p159px")  # the padding sets `state` to RUNNING
_STARTED, _DEADLINE = 0, 1
NEVER = float("inf")


class SlotState(IntEnum):
    RUNNING = 0
    CANCELLED = 1
    TIMED_OUT = 2
    HELD_UP = 3  # another job is blocking its event loop
    IN_DOUBT = 4  # it is overdue, but another job may have stalled it


class SlotRecord(NamedTuple):
    started: float
    deadline: float
    job: bytes
    task: bytes
    state: int
    number: int = 0

    def is_for(self, job_id: str) -> bool:
        return job_id.encode()[:95] == self.job


class SlotTable:
    def __init__(self, fd: int, rows: int) -> None:
        self._rows_end = self.offset(rows)
        size = self._rows_end + 8 * rows
        os.ftruncate(fd, size)
        self.memory = mmap.mmap(fd, size)
        self.times = memoryview(self.memory).cast("d")
        self._numbers = memoryview(self.memory).cast("q")
        self.threads = self._numbers[self._rows_end // 8 :]  # the native id of each row's thread

    write_row = staticmethod(_NEW_ROW.pack_into)

    def offset(self, row: int) -> int:
        return _ROWS_AT + row * _ROW.size

    def state_offset(self, row: int) -> int:
        return self.offset(row + 1) - 1

    def set_state(self, row: SlotRecord, state: SlotState) -> None:
        self.memory[self.state_offset(row.number)] = state

    def stamp(self, now: float, unacknowledged: int) -> None:
        self.memory[: _HEADER.size] = _HEADER.pack(now, unacknowledged)

    def header(self) -> tuple[float, int]:
        stamp, unacknowledged = _HEADER.unpack_from(self.memory)
        return stamp, unacknowledged

    def set_pulse(self, now: float, watchdog: int) -> None:
        self.times[_PULSE], self._numbers[_WATCHDOG], self.gil_holder = now, watchdog, 0

    def pulse(self) -> tuple[float, int]:
        """When the child's watchdog last ran, and the native id of its thread."""
        return self.times[_PULSE], self._numbers[_WATCHDOG]

    @property
    def gil_holder(self) -> int:
        """The thread that the supervisor has seen holding the GIL since the last pulse, or 0."""
        return self._numbers[_GIL_HOLDER]

    @gil_holder.setter
    def gil_holder(self, thread: int) -> None:
        self._numbers[_GIL_HOLDER] = thread

    def running(self) -> list[SlotRecord]:
        """A row that is being rewritten is left out: its job has only just started."""
        first, second = (_ROW.iter_unpack(self.memory[_ROWS_AT : self._rows_end]) for _ in range(2))
        return [
            SlotRecord._make((*row, number))
            for number, (row, again) in enumerate(zip(first, second, strict=True))
            if row[_STARTED] and row[_DEADLINE] and row == again
        ]
