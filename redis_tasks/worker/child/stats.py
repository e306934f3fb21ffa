"""Counts and times the jobs that one process runs for one queue, until an exchange sends that."""

from collections import defaultdict, deque

from redis_tasks.broker.stats import BUSY, FAILED, RUN, SUCCEEDED, WAIT, bucket, to_deltas
from redis_tasks.execution.attempt import FINISHED, Attempt
from redis_tasks.execution.outcome import Kind
from redis_tasks.protocol.commands import StatsDelta
from redis_tasks.utils.clock import NEVER
from redis_tasks.worker.child.pool import QUICK
from redis_tasks.worker.common.ipc import Measures

_GATHER_FOR = 1.0
# One quick job in this many is timed, because timing a job costs a fifth of running a no-op one.
_SAMPLE_EVERY = 64


class StatsBuffer:
    def __init__(self) -> None:
        self.due = NEVER  # when the buffer should be sent
        self.taken: deque[Measures] = deque(maxlen=8)  # the reports for `--http` empty this
        self._by_task: Measures = defaultdict(lambda: defaultdict(int))

    def add(self, settled: list[Attempt], now: float) -> None:
        """Count the jobs that have run. Only the timings of quick successes are sampled."""
        quick: dict[object, list[Attempt]] = defaultdict(list)
        succeeded = Kind.SUCCEEDED
        for attempt in settled:
            if (
                (outcome := attempt.outcome)
                and outcome.kind is succeeded
                and attempt.elapsed < QUICK
            ):
                quick[attempt.task].append(attempt)
            elif attempt.phase is FINISHED:
                self._measure(attempt, 1)
        for alike in quick.values():
            for first in range(0, len(alike), _SAMPLE_EVERY):
                weight = min(_SAMPLE_EVERY, len(alike) - first)
                self._measure(alike[first + weight // 2], weight)
        if self._by_task and self.due == NEVER:
            self.due = now + _GATHER_FOR

    def take(self, redis_time: int) -> list[StatsDelta]:
        """Empty the buffer. If the exchange fails, the counts are lost rather than sent twice."""
        by_task = dict(self._by_task)
        self._by_task.clear()
        self.due = NEVER
        self.taken.append(by_task)
        return list(to_deltas(by_task, redis_time // 1000))

    def _measure(self, attempt: Attempt, weight: int) -> None:
        measures, outcome = self._by_task[attempt.task_name], attempt.outcome
        if outcome and (outcome.is_failure or outcome.kind is Kind.SUCCEEDED):
            measures[FAILED if outcome.is_failure else SUCCEEDED] += weight
        measures[BUSY] += int(attempt.elapsed * 1e6) * weight
        measures[f"{RUN}{bucket(attempt.elapsed)}"] += weight
        if attempt.job.at:
            measures[f"{WAIT}{bucket((attempt.claimed_at - attempt.job.at) / 1000)}"] += weight
