"""Decides when one thread should run all the jobs. It does no I/O.

Threads compete for the GIL after every system call. So a backlog of short jobs, such as those with
one query to a nearby database, can drain far faster on one thread than on eight. Whether it does
depends on the jobs, so the governor measures both rates, and keeps to one thread while that wins.
"""

import threading
import time
from collections.abc import Callable

WINDOW = 0.04  # a rate is measured over this many seconds
MAX_WAIT = 0.02  # once a job has waited for this long, every thread runs again
MAX_SOLO = 10.0  # after this long on one thread, the rate on all threads is measured again
_BUSY = 0.5  # a process that uses less of a core than this is waiting for something else
_MARGIN = 1.1  # one thread must be this many times as fast as all of them
_FIRST_PAUSE, _MAX_PAUSE = 0.25, 30.0  # the wait for the next trial, if one thread was slower


class Governor:
    """The fetcher calls `update`. While `solo` is true, all threads but one call `rest`."""

    def __init__(self, cpu_time: Callable[[], float] = time.process_time) -> None:
        self.solo = False
        self._cpu_time = cpu_time
        self._all_may_run = threading.Event()
        self._all_may_run.set()
        self.rest = self._all_may_run.wait
        self._rate_to_beat = self._solo_until = self._next_trial_at = 0.0
        self._pause = 0.0
        self._has_won = False
        self._begin_window(0.0)

    def update(self, now: float, finished: int, any_quick: bool, longest_wait: float) -> None:
        """Count the jobs that have just finished, and decide at the end of each window."""
        self._finished += finished
        self._any_quick |= any_quick
        seconds = now - self._began
        if self.solo and (longest_wait > MAX_WAIT or now > self._solo_until):
            self._end_solo(now)
        elif seconds < WINDOW:
            return
        elif not self.solo:
            is_busy = self._cpu_time() - self._cpu_at_start > _BUSY * seconds
            if is_busy and self._any_quick and now >= self._next_trial_at:
                self._begin_solo(now, _MARGIN * self._finished / seconds)
        elif self._finished / seconds > self._rate_to_beat:
            self._has_won = True
        else:
            self._end_solo(now)
        self._begin_window(now)

    def _begin_window(self, now: float) -> None:
        self._began, self._cpu_at_start = now, self._cpu_time()
        self._finished, self._any_quick = 0, False

    def _begin_solo(self, now: float, rate_to_beat: float) -> None:
        self._rate_to_beat, self._solo_until, self._has_won = rate_to_beat, now + MAX_SOLO, False
        self._all_may_run.clear()
        self.solo = True

    def _end_solo(self, now: float) -> None:
        self._pause = 0 if self._has_won else min(2 * self._pause or _FIRST_PAUSE, _MAX_PAUSE)
        self._next_trial_at = now + self._pause
        self.solo = False
        self._all_may_run.set()
