"""Finds out from outside which threads of a stalled child are waiting for the GIL.

Such a thread wakes every 5 ms to ask for the GIL again, and Linux counts each wake-up. The thread
that holds the GIL doesn't wake like this, and nor does one that is blocked on I/O.
"""

import re
from collections.abc import Iterable
from pathlib import Path

_SAMPLE_TIME = 0.2
_MIN_WAKE_UPS = 3


class GilProbe:
    """Samples the wake-up counts of one process's threads."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.reset()

    def reset(self) -> None:
        self._sampled, self._counts, self._waiting = 0.0, dict[int, int](), set[int]()

    def waiting(self, threads: Iterable[int], now: float) -> set[int]:
        """Return the threads that wait for the GIL. The set is empty at first, and off Linux."""
        if now >= self._sampled + _SAMPLE_TIME:
            before, self._counts = self._counts, {t: self._wake_ups(t) for t in set(threads)}
            self._sampled = now
            self._waiting = {
                thread
                for thread, count in self._counts.items()
                if count - before.get(thread, count) >= _MIN_WAKE_UPS
            }
        return self._waiting

    def _wake_ups(self, thread: int) -> int:
        try:
            status = Path(f"/proc/{self._pid}/task/{thread}/status").read_bytes()
        except OSError:
            return 0
        found = re.search(rb"^voluntary_ctxt_switches:\s*(\d+)", status, re.MULTILINE)
        return int(found[1]) if found else 0
