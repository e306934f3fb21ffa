"""Defines the statistics that workers count, and their layout in Redis.

Time is cut into periods, each with one hash, `stats:<seconds>:<number of the period>`:

    <measure> <task>     for the whole period; lib/stats.lua limits the number of tasks
    <outcome>@<point>    for one point of a chart, over all tasks

A measure is an outcome, BUSY, or a bucket of a histogram, such as `run-12`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import floor, log2
from typing import NamedTuple

from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.protocol.commands import StatsDelta

OUTCOMES = SUCCEEDED, FAILED = "succeeded", "failed"
BUSY = "busy"  # microseconds spent running
RUN, WAIT = "run", "wait"

STEPS = 4  # buckets per doubling, so a bucket's middle is within 9% of every value in it
_INSTANT = 2.0**-20  # about a microsecond; the lowest bucket stands for no time at all


class Span(NamedTuple):
    """A view of the statistics, in seconds: its length, one hash's period and one chart point."""

    length: int
    period: int
    point: int

    def key(self, time: int) -> str:
        return f"stats:{self.period}:{time // self.period}"


SPANS = {"hour": Span(3600, 300, 60), "day": Span(86400, 7200, 900)}


def bucket(seconds: float) -> int:
    """Return the number of the histogram bucket for a duration."""
    return floor(STEPS * log2(seconds if seconds > _INSTANT else _INSTANT))


def middle(number: int) -> float:
    """Return the duration in the middle of a bucket, in seconds."""
    return 2 ** ((number + 0.5) / STEPS) if number > bucket(0) else 0.0


def histogram(measures: Mapping[str, int], kind: str) -> list[tuple[int, int]]:
    """Return the buckets of RUN or WAIT with their counts, shortest first."""
    return sorted((int(m[len(kind) :]), n) for m, n in measures.items() if m.startswith(kind))


def to_deltas(by_task: Mapping[str, dict[str, int]], now: int) -> Iterator[StatsDelta]:
    """Yield the increments that add these measures to the current hash of each span."""
    totals = {outcome: sum(m.get(outcome, 0) for m in by_task.values()) for outcome in OUTCOMES}
    for span in SPANS.values():
        key, ttl = span.key(now), span.length + span.period
        yield StatsDelta(key, ttl, {f"{o}@{now // span.point}": n for o, n in totals.items()})
        yield from (StatsDelta(key, ttl, measures, task) for task, measures in by_task.items())


def read_points(inspector: QueueInspector, span: Span, starts: range) -> list[int]:
    """Return the count of each outcome for each point that begins at one of these times."""
    wanted: dict[str, list[str]] = defaultdict(list)
    for start in starts:
        wanted[span.key(start)] += [f"{outcome}@{start // span.point}" for outcome in OUTCOMES]
    return inspector.numbers(wanted)


def read_tasks(inspector: QueueInspector, span: Span, now: int) -> dict[str, dict[str, int]]:
    """Return each task's measures, summed over the periods that overlap the span."""
    sums: dict[bytes, int] = {}
    for time in range(now - span.length, now + 1, span.period):
        for field, amount in inspector.hash(span.key(time)).items():
            sums[field] = sums.get(field, 0) + int(amount)
    by_task: dict[str, dict[str, int]] = defaultdict(dict)
    for field, total in sums.items():
        measure, _, task = field.decode(errors="replace").partition(" ")
        if task:
            by_task[task][measure] = total
    return by_task
