"""Counts the jobs and the workers of many queues at once, and tells what holds a job back."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.broker.job_sets import read_job
from redis_tasks.broker.queue_client import gather, run_on_each
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.message import Limiter

_MAX_CHECKED = 2000  # this many ready jobs are checked for cancellations


class Counts(NamedTuple):
    """The reply of admin/count.lua. Times are in microseconds."""

    now: int = 0
    ready: int = 0
    scheduled: int = 0
    running: int = 0
    dead: int = 0
    paused: bool = False
    heads: Sequence[Any] = ()  # commands that read each list's first job, and the next fair one
    first_due: int | None = None
    workers: Sequence[bytes] = ()  # the descriptions of the live processes
    lapsed: Sequence[tuple[bytes, int]] = ()  # those that nobody has swept yet, and their jobs
    gone: Sequence[bytes] = ()  # see sweep.lua
    limited: int = 0  # how many of the ready jobs a limit holds
    limited_ids: Sequence[bytes] = ()  # the first jobs of some of their waitlists
    cancelled: int = 0  # at most this many of the ready jobs are cancelled


class Hold(NamedTuple):
    """The reply of admin/hold.lua."""

    awaits: bytes  # the name of the notification that the job waits for
    ahead: int  # the jobs before it on its waitlist; or the inputs that a blocked job lacks
    limiter: bytes | None = None  # the limiter that has no permit for it
    changes_at: int | None = None  # when that limiter's rate, or its batch, allows more
    holders: Sequence[bytes] = ()  # some of the jobs that have its permits


class Summary(NamedTuple):
    """A queue's figures. Latencies are in seconds."""

    counts: Counts
    latency: float = 0.0  # of the jobs that wait only for a worker
    limited_latency: float = 0.0
    longest_limited: str = ""  # the id of that job
    has_other_limits: bool = False  # the jobs of another task are held too
    error: BrokerUnavailable | None = None

    @property
    def workers(self) -> int:
        return len({msgspec.json.decode(process)["id"] for process in self.counts.workers})


def summarize(inspectors: Sequence[QueueInspector]) -> list[Summary]:
    """Return each queue's summary. A queue that can't be read has zeros and an error."""
    replies = run_on_each(inspectors, "admin/count")
    counted = {
        each: Counts(*reply)
        for each, reply in zip(inspectors, replies, strict=True)
        if not isinstance(reply, BrokerUnavailable)
    }
    requests = [(each, command) for each, c in counted.items() for command in _reads(each, c)]
    bodies = iter(gather(requests))
    return [
        _summary(each, counts, list(islice(bodies, len(counts.heads) + len(counts.limited_ids))))
        if (counts := counted.get(each))
        else Summary(Counts(), error=reply)
        for each, reply in zip(inspectors, replies, strict=True)
    ]


def hold_on(inspector: QueueInspector, job_id: str) -> tuple[Hold, Limiter | None] | None:
    """Return what holds a parked job, and the limiter that does, if any."""
    if not (reply := inspector.run("admin/hold", job_id)):
        return None
    hold = Hold(*reply)
    return hold, msgspec.json.decode(hold.limiter, type=Limiter) if hold.limiter else None


def _reads(inspector: QueueInspector, counts: Counts) -> list[tuple[Any, ...]]:
    parked = inspector.keys("parked")
    return [*map(tuple, counts.heads), *((b"HGET", parked, each) for each in counts.limited_ids)]


def _summary(inspector: QueueInspector, counts: Counts, bodies: list[bytes | None]) -> Summary:
    jobs = [read_job(body or b"") for body in bodies]
    heads, limited = jobs[: len(counts.heads)], jobs[len(counts.heads) :]
    if counts.cancelled > 0 and counts.ready:
        # `Job.cancel()` leaves a job in its list until a worker comes to it.
        lists = (stored for each in inspector.lists() for stored in inspector.read(each))
        front = list(islice(lists, _MAX_CHECKED))
        if gone := {stored.id for stored in front if stored.state == "cancelled"}:
            counts = counts._replace(ready=max(counts.ready - len(gone), 0))
            heads = [job for job in (*heads, *(each.job for each in front)) if job.id not in gone]

    def age(*times: int) -> float:
        return round((counts.now - min([counts.now, *filter(None, times)])) / 1e6, 3)

    # An overdue scheduled job needs a worker too, and so does a job whose worker is lost.
    lost = [msgspec.json.decode(it).get("seen", 0) * 10**6 for it, held in counts.lapsed if held]
    latency = age(counts.first_due or 0, *lost, *(job.at * 1000 for job in heads))
    if not (longest := min(filter(lambda j: j.at, limited), key=lambda j: j.at, default=None)):
        return Summary(counts, latency)
    return Summary(
        counts, latency, age(longest.at * 1000), longest.id, len({job.task for job in limited}) > 1
    )
