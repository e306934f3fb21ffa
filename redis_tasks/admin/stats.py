"""Reads the workers' statistics: throughput over time, and each task's timings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import accumulate

from redis_tasks.admin.overview import inspectors
from redis_tasks.broker import stats
from redis_tasks.broker.stats import BUSY, FAILED, RUN, SUCCEEDED, WAIT, Span
from redis_tasks.errors import ConfigurationError

SPANS = tuple(stats.SPANS)


@dataclass(frozen=True, slots=True)
class Point:
    """The counts of the attempts that ended in the `seconds` after `time`."""

    time: datetime
    seconds: int
    succeeded: int
    failed: int


@dataclass(frozen=True, slots=True)
class TaskStats:
    """The counts and timings of one task in one queue. Durations are in seconds."""

    task: str
    queue: str
    succeeded: int
    failed: int
    busy: float  # the total time spent running
    run_p50: float | None
    run_p95: float | None
    run_max: float | None
    wait_p50: float | None
    wait_p95: float | None
    time: datetime | None = None  # in `task_history`, they cover the `seconds` after this time
    seconds: int | None = None


def history(span: str = "hour", *, queue: str | None = None) -> list[Point]:
    """Return the throughput over the span, oldest first, without gaps.

    The last point covers the present, so its counts are still growing.
    """
    window, queues = _span(span), inspectors(queue)
    end = (queues[0].server_time() // window.point + 1) * window.point
    starts = range(end - window.length, end, window.point)
    sums = stats.read_points(queues, window, starts)
    return [
        Point(datetime.fromtimestamp(start, UTC), window.point, succeeded, failed)
        for start, succeeded, failed in zip(starts, sums[::2], sums[1::2], strict=True)
    ]


def task_stats(span: str = "hour", *, queue: str | None = None) -> list[TaskStats]:
    """Return the statistics of each task in each queue, with the most attempts first."""
    window, queues = _span(span), inspectors(queue)
    found = stats.read_tasks(queues, window, stats.periods(window, queues[0].server_time()))
    rows = [_summarize(task, name, measures) for (name, task), measures in found.items()]
    return sorted(rows, key=lambda row: (-row.succeeded - row.failed, row.task, row.queue))


def task_history(task: str, span: str = "hour", *, queue: str | None = None) -> list[TaskStats]:
    """Return one task's statistics for each period of the span, oldest first, without gaps."""
    window, queues = _span(span), inspectors(queue)
    starts = stats.periods(window, queues[0].server_time())
    found = stats.read_task(queues, window, starts, task.strip())
    return [
        replace(
            _summarize(task.strip(), queues[0].queue if queue else "", measures),
            time=datetime.fromtimestamp(start, UTC),
            seconds=window.period,
        )
        for start, measures in zip(starts, found, strict=True)
    ]


def _span(name: str) -> Span:
    if not (span := stats.SPANS.get(name.strip().lower())):
        raise ConfigurationError(f"the span must be {' or '.join(SPANS)}, not {name!r}")
    return span


def _summarize(task: str, queue: str, measures: Mapping[str, int]) -> TaskStats:
    run, wait = stats.histogram(measures, RUN), stats.histogram(measures, WAIT)
    return TaskStats(
        task,
        queue,
        succeeded=measures.get(SUCCEEDED, 0),
        failed=measures.get(FAILED, 0),
        busy=measures.get(BUSY, 0) / 1e6,
        run_p50=_quantile(run, 0.5),
        run_p95=_quantile(run, 0.95),
        run_max=_quantile(run, 1),
        wait_p50=_quantile(wait, 0.5),
        wait_p95=_quantile(wait, 0.95),
    )


def _quantile(histogram: list[tuple[int, int]], share: float) -> float | None:
    totals = list(accumulate(count for _, count in histogram))
    for (bucket, _), total in zip(histogram, totals, strict=True):
        if total >= share * totals[-1]:
            return stats.middle(bucket)
    return None
