"""Counts and times the jobs that one process runs for one queue, until an exchange takes them."""

from collections import defaultdict, deque
from typing import Any

from redis_tasks.broker.stats import BUSY, FAILED, RUN, SUCCEEDED, WAIT, bucket, to_deltas
from redis_tasks.protocol.commands import StatsDelta
from redis_tasks.utils.clock import NEVER
from redis_tasks.worker.child.pool import QUICK, Work
from redis_tasks.worker.common.ipc import Measures

_GATHER_FOR = 1.0
_STRIDE = 64  # timing a job costs a fifth of what a no-op job does, so one stands for this many


class StatsBuffer:
    def __init__(self) -> None:
        self.due = NEVER
        self.taken: deque[Measures] = deque(maxlen=8)  # for `--http`, which reads them in time
        self._by_task: Measures = defaultdict(lambda: defaultdict(int))

    def add(self, runs: list[Work], now: float) -> None:
        """Counts are exact, and so are the timings of jobs that were slow or didn't succeed."""
        quick: dict[Any, list[Work]] = defaultdict(list)
        for run in runs:
            if run.succeeded and run.elapsed < QUICK:
                quick[run.task].append(run)
            elif run.elapsed >= 0:
                self._note(run, 1)
        for alike in quick.values():
            for first in range(0, len(alike), _STRIDE):
                weight = min(_STRIDE, len(alike) - first)
                self._note(alike[first + weight // 2], weight)
        if self._by_task and self.due == NEVER:
            self.due = now + _GATHER_FOR

    def take(self, redis_time: int) -> list[StatsDelta]:
        """If the exchange that carries them fails, they are lost rather than counted twice."""
        by_name = dict(self._by_task)
        self._by_task.clear()
        self.due = NEVER
        self.taken.append(by_name)
        return list(to_deltas(by_name, redis_time // 1000))

    def _note(self, run: Work, weight: int) -> None:
        measures = self._by_task[run.task.name if run.task else run.job.task]
        if run.succeeded or run.failed:
            measures[SUCCEEDED if run.succeeded else FAILED] += weight
        measures[BUSY] += int(run.elapsed * 1e6) * weight
        measures[f"{RUN}{bucket(run.elapsed)}"] += weight
        if run.job.at:
            measures[f"{WAIT}{bucket((run.claimed_at - run.job.at) / 1000)}"] += weight
