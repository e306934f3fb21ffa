"""Defines the statistics that workers count, and their layout in Redis.

Time is cut into periods, each with one hash, `stats:<seconds>:<number of the period>`:

    <measure> <task>     for the whole period; lib/stats.lua limits the number of tasks
    <outcome>@<point>    for one point of a chart, over all tasks

A measure is an outcome, BUSY, or a bucket of a histogram, such as `run-12`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, repeat
from math import floor, log2
from operator import add
from typing import NamedTuple

from redis_tasks.broker.queue_client import QueueClient, gather, holding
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


def read_points(queues: Sequence[QueueClient], span: Span, starts: range) -> list[int]:
    """Return the count of each outcome, over all the queues, for each point that begins so."""
    wanted: dict[str, list[str]] = defaultdict(list)
    for start in starts:
        wanted[span.key(start)] += [f"{outcome}@{start // span.point}" for outcome in OUTCOMES]
    active, sums = holding(queues, *wanted), list[int]()
    for key, fields in wanted.items():
        packed = [field.encode() for field in fields]
        rows = gather([(each, (b"HMGET", each.keys(key), *packed)) for each in active])
        columns = zip(*rows, strict=True) if rows else [()] * len(fields)
        sums += (sum(map(int, filter(None, column))) for column in columns)
    return sums


def periods(span: Span, now: int) -> range:
    """Return the start of each period that overlaps the span."""
    return range((now - span.length) // span.period * span.period, now + 1, span.period)


def read_tasks(
    queues: Sequence[QueueClient], span: Span, starts: range
) -> dict[tuple[str, str], dict[str, int]]:
    """Return the measures of each queue's tasks, summed over the periods that begin so."""
    keys = list(map(span.key, starts))
    requests = [(q, (b"HGETALL", q.keys(key))) for q in holding(queues, *keys) for key in keys]
    by_queue: dict[str, dict[bytes, int]] = defaultdict(dict)
    for (queue, _), flat in zip(requests, gather(requests), strict=True):
        sums, fields = by_queue[queue.queue], flat[::2]
        earlier = map(sums.get, fields, repeat(0))
        sums.update(zip(fields, map(add, earlier, map(int, flat[1::2])), strict=True))
    by_task: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for name, sums in by_queue.items():
        for field, total in sums.items():
            measure, _, task = field.decode(errors="replace").partition(" ")
            if task:
                by_task[name, task][measure] = total
    return by_task


def read_task(
    queues: Sequence[QueueClient], span: Span, starts: range, task: str
) -> list[Counter[str]]:
    """Return one task's measures in each period, summed over the queues."""
    keys, busy = list(map(span.key, starts)), f"{BUSY} {task}"
    hashes = [(queue, key) for queue in holding(queues, *keys) for key in keys]
    has_task = gather([(queue, (b"HEXISTS", queue.keys(key), busy)) for queue, key in hashes])
    requests = [(q, (b"HGETALL", q.keys(key))) for q, key in compress(hashes, has_task)]
    by_key, suffix = {key: Counter[str]() for key in keys}, f" {task}".encode()
    for (_, key), flat in zip(compress(hashes, has_task), gather(requests), strict=True):
        for field, amount in zip(flat[::2], flat[1::2], strict=True):
            if field.endswith(suffix) and b" " not in (measure := field.removesuffix(suffix)):
                by_key[key][measure.decode()] += int(amount)
    return list(by_key.values())
