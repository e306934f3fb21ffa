"""The Prometheus metrics that describe queues and outboxes. They need no worker."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from redis_tasks.broker.counts import summarize
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.outbox.relay import Backlog

_STATES = ("ready", "scheduled", "running", "dead")
_PER_QUEUE = {
    "latency_seconds": "How long the next job has been waiting for a worker.",
    "limited_seconds": "How long a limit has been holding a job back.",
    "workers": "Live workers.",
    "paused": "1 if the queue is paused.",
}


class Snapshot(NamedTuple):
    """Metrics in the shape of a collector, which prometheus_client's encoders accept."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def of_queues(inspectors: Sequence[QueueInspector]) -> Iterator[Metric]:
    jobs = GaugeMetricFamily("redis_tasks_queue_jobs", "Jobs by state.", labels=["queue", "state"])
    others = [
        GaugeMetricFamily(f"redis_tasks_queue_{name}", about, labels=["queue"])
        for name, about in _PER_QUEUE.items()
    ]
    for inspector, summary in zip(inspectors, summarize(inspectors), strict=True):
        if summary.error:
            continue  # a zero would make an autoscaler remove workers
        for state in _STATES:
            jobs.add_metric([inspector.queue, state], getattr(summary.counts, state))
        values = summary.latency, summary.limited_latency, summary.workers, summary.counts.paused
        for family, value in zip(others, values, strict=True):
            family.add_metric([inspector.queue], float(value))
    yield from (jobs, *others)


def of_outboxes(backlogs: Mapping[str, Backlog | None]) -> Iterator[Metric]:
    """Yield the metrics of each database's outbox. One that is None couldn't be measured."""
    rows = GaugeMetricFamily(
        "redis_tasks_outbox_jobs", "Jobs that wait in the outbox.", labels=["database"]
    )
    oldest = GaugeMetricFamily(
        "redis_tasks_outbox_oldest_seconds", "Age of the oldest.", labels=["database"]
    )
    for name, backlog in backlogs.items():
        if backlog:
            rows.add_metric([name], backlog.rows)
            oldest.add_metric([name], backlog.oldest)
    yield from (rows, oldest) if backlogs else ()
