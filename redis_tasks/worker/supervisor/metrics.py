"""A worker's Prometheus metrics: its own jobs, summed over its processes, and its queues."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from redis_tasks.broker import RedisBroker
from redis_tasks.broker.stats import BUSY, OUTCOMES, RUN, WAIT, bucket, histogram, middle
from redis_tasks.metrics import Snapshot, of_outboxes, of_queues
from redis_tasks.outbox.relay import Backlog, measure
from redis_tasks.protocol.outbox import OutboxDatabase
from redis_tasks.utils.clock import NEVER
from redis_tasks.utils.service import Service
from redis_tasks.worker.common.ipc import Measures
from redis_tasks.worker.supervisor.children import ChildProcess

# The bounds run from 1 ms to an hour. Each is also an edge of a bucket in broker/stats.py.
_BOUNDS = [4.0**power for power in range(-5, 7)]
_OUTBOX_PATIENCE = 2.0


class _OutboxGauge:
    """Measures an outbox in the background, since its database may be slow or silent."""

    def __init__(self, database: OutboxDatabase, broker: RedisBroker) -> None:
        self._database, self._broker = database, broker
        self.name = database.name
        self.backlog: Backlog | None = None
        self.service = Service(f"measuring the outbox of database {self.name!r}", self._tick)

    def _tick(self) -> float:
        try:
            self.backlog = measure(self._database, self._broker)
        except self._database.errors:  # the relay logs it
            self.backlog = None
        return NEVER


class Metrics:
    """Sums the children's measures, and builds the metrics for each scrape."""

    def __init__(self, broker: RedisBroker, outboxes: Sequence[OutboxDatabase] = ()) -> None:
        self._broker = broker
        self._outboxes = [_OutboxGauge(database, broker) for database in outboxes]
        self._totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._lock = threading.Lock()

    def add(self, queue: str, by_task: Measures) -> None:
        with self._lock:
            for task, measures in by_task.items():
                self._totals[queue, task].update(measures)

    def now(self, queues: list[str], children: list[ChildProcess], healthy: bool) -> Snapshot:
        """Return the current metrics of the worker, its jobs and these queues."""
        ready = [child for child in children if child.ready]
        running = sum(len(child.table.running()) for child in ready)
        own = [
            GaugeMetricFamily("redis_tasks_worker_healthy", "1 if /health is 200.", int(healthy)),
            GaugeMetricFamily(
                "redis_tasks_worker_processes", "Processes that take jobs.", len(ready)
            ),
            GaugeMetricFamily("redis_tasks_worker_running", "Jobs that it is running.", running),
        ]
        inspectors = list(map(self._broker.inspector, queues))
        return Snapshot([*own, *self._jobs(), *of_queues(inspectors), *self._backlogs()])

    def _jobs(self) -> Iterator[Metric]:
        with self._lock:
            totals = {labels: measures.copy() for labels, measures in self._totals.items()}
        names = ["queue", "task"]
        attempts = CounterMetricFamily(
            "redis_tasks_attempts", "Attempts that ended here.", labels=[*names, "outcome"]
        )
        run = HistogramMetricFamily("redis_tasks_run_seconds", "Length of a run.", labels=names)
        wait = HistogramMetricFamily("redis_tasks_wait_seconds", "From due to taken.", labels=names)
        for labels, measures in totals.items():
            for outcome in OUTCOMES:
                attempts.add_metric([*labels, outcome], measures[outcome])
            run.add_metric(labels, _cumulative(measures, RUN), measures[BUSY] / 1e6)
            waited = sum(middle(number) * count for number, count in histogram(measures, WAIT))
            wait.add_metric(labels, _cumulative(measures, WAIT), waited)
        yield from (attempts, run, wait)

    def _backlogs(self) -> Iterator[Metric]:
        """Measure the outboxes. For one that takes long, report the previous measure."""
        deadline = time.monotonic() + _OUTBOX_PATIENCE
        for gauge in self._outboxes:
            gauge.service.wake()
        for gauge in self._outboxes:
            gauge.service.wait_until_idle(max(deadline - time.monotonic(), 0))
        return of_outboxes({gauge.name: gauge.backlog for gauge in self._outboxes})


def _cumulative(measures: Mapping[str, int], kind: str) -> list[tuple[str, float]]:
    """Return the RUN or WAIT histogram as Prometheus's cumulative buckets."""
    counts = histogram(measures, kind)
    below = [(repr(top), sum(n for number, n in counts if number < bucket(top))) for top in _BOUNDS]
    return [*below, ("+Inf", sum(n for _, n in counts))]
