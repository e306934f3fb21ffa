"""A table in shared memory, where a child shows what it runs without a message or a write to Redis.

Times are `time.monotonic()`, which all processes of a machine share.
"""

import mmap
import os
import struct
from typing import NamedTuple

_HEADER = struct.Struct("dq")  # the feeder's last sign of life; jobs finished but unacknowledged
_ROW = struct.Struct("dd96p159p?")  # see Row. It is free if `started` is 0.
_NEW_ROW = struct.Struct("dd96p159px")  # the padding clears `cancelled`
_STARTED, _DEADLINE = 0, 1
NEVER = float("inf")


class Row(NamedTuple):
    started: float
    deadline: float
    job: bytes
    task: bytes
    cancelled: bool

    def is_for(self, job_id: str) -> bool:
        return job_id.encode()[:95] == self.job


class Board:
    def __init__(self, fd: int, rows: int) -> None:
        size = _HEADER.size + rows * _ROW.size
        os.ftruncate(fd, size)
        self.memory = mmap.mmap(fd, size)
        self.times = memoryview(self.memory).cast("d")

    write_row = staticmethod(_NEW_ROW.pack_into)

    def offset(self, row: int) -> int:
        return _HEADER.size + row * _ROW.size

    def stamp(self, now: float, unacknowledged: int) -> None:
        self.memory[: _HEADER.size] = _HEADER.pack(now, unacknowledged)

    def header(self) -> tuple[float, int]:
        stamp, unacknowledged = _HEADER.unpack_from(self.memory)
        return stamp, unacknowledged

    def running(self) -> list[Row]:
        """A row that is being rewritten is left out: its job has only just started."""
        first, second = self.memory[_HEADER.size :], self.memory[_HEADER.size :]
        pairs = zip(_ROW.iter_unpack(first), _ROW.iter_unpack(second), strict=True)
        return [
            Row(*row) for row, again in pairs if row[_STARTED] and row[_DEADLINE] and row == again
        ]
