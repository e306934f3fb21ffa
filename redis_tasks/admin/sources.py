"""Says where the jobs in each state are, and walks through them across any number of queues."""

import time
from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import takewhile

from redis_tasks.admin.filters import JobFilter
from redis_tasks.admin.overview import inspectors
from redis_tasks.app.application import current_app
from redis_tasks.broker.inspector import FIRST_PAGE, QueueInspector
from redis_tasks.broker.job_sets import Cursor, JobSet, StoredJob, Words
from redis_tasks.broker.queue_client import gather, holding

LOOK_AHEAD = 2000  # the most jobs that a page decodes, unless it is a search
LISTS = ("ready", "priorities", "suspect")  # a queue with none of these keys has no ready list
_HELD = ("inbox", "processing")  # each consumer has these two lists

# A source yields the jobs of one kind of place that may match, from a cursor of its own.
Source = Callable[[JobFilter, Cursor | None, Words], Iterator[StoredJob]]


def walk(state: str, wanted: JobFilter, after: Cursor | None = None) -> Iterator[StoredJob]:
    """Yield the jobs that may be in `state` and may match. The caller checks each one.

    Jobs that don't match are yielded too, so that the caller can limit how many are read.
    """
    sources = _SOURCES[state]
    words = wanted.words or ([b"cancelled"] if state == "cancelled" else [])
    kind = after.job_set.name.partition(":")[0] if after else ""
    first = next((at for at, (_, kinds) in enumerate(sources) if kind in kinds), 0)
    for source, _ in sources[first:]:
        # Only the history says in words that a job was cancelled.
        yield from source(wanted, after, words if source is _history else wanted.words)
        after = None


def dead_job_sets(wanted: JobFilter) -> list[JobSet]:
    """Return the smallest indexed sets of dead jobs that hold every match."""
    queues = _queues(wanted, "dead")
    if wanted.task or wanted.error_type:
        return [each.dead(kind) for each in queues for kind in wanted.kinds(each)]
    return [each.dead() for each in queues]


def by_time(
    job_sets: list[JobSet], after: Cursor | None, words: Words = (), down: bool = False
) -> Iterator[StoredJob]:
    """Yield the jobs of several timed job sets in time order. Ties come in job set order."""
    step, size = -1 if down else 1, max(2, FIRST_PAGE // max(len(job_sets), 1))

    def read(job_set: JobSet) -> Iterator[StoredJob]:
        start = after
        if after and job_set != after.job_set:
            start = Cursor(job_set, after.score + step * (job_set < after.job_set))
        return _inspector(job_set).read(job_set, start, down, size, words)

    return iter(merge(*map(read, sorted(job_sets)), key=lambda stored: step * stored.cursor.score))


def in_turn(
    job_sets: Iterable[JobSet], after: Cursor | None = None, words: Words = (), down: bool = False
) -> Iterator[StoredJob]:
    """Yield the jobs of one job set after another, resuming after the cursor."""
    for job_set in job_sets:
        if after is None or job_set >= after.job_set:
            start = after if after and job_set == after.job_set else None
            yield from _inspector(job_set).read(job_set, start, down, words=words)


def still_kept(ended: Iterator[StoredJob]) -> Iterator[StoredJob]:
    """Stop at the first job that is older than HISTORY. Workers drop those only now and then."""
    oldest = (time.time() - (current_app().settings.history or float("inf"))) * 1e6
    return takewhile(lambda stored: stored.cursor.score >= oldest, ended)


def _inspector(job_set: JobSet) -> QueueInspector:
    return current_app().broker.inspector(job_set.queue)


def _queues(wanted: JobFilter, *keys: str) -> list[QueueInspector]:
    return holding(inspectors(wanted.queue), *keys)


def _ready(wanted: JobFilter, after: Cursor | None, words: Words) -> Iterator[StoredJob]:
    queues = _queues(wanted, *LISTS, "gates:limits")
    return in_turn((job_set for each in queues for job_set in each.ready()), after, words)


def _lists(wanted: JobFilter, after: Cursor | None, words: Words) -> Iterator[StoredJob]:
    job_sets = (
        one for each in _queues(wanted, *LISTS) for one in (*each.lists(), each.cancelled())
    )
    return in_turn(job_sets, after, words, down=True)


def _running(wanted: JobFilter, after: Cursor | None, words: Words) -> Iterator[StoredJob]:
    queues = inspectors(wanted.queue)
    leases = gather([(each, (b"ZRANGE", each.keys("leases"), 0, -1)) for each in queues])
    checks = [
        (each, (b"EXISTS", *(each.keys(f"{kind}:{it.decode()}") for it in held for kind in _HELD)))
        for each, held in zip(queues, leases, strict=True)
        if held
    ]
    busy = [each for (each, _), count in zip(checks, gather(checks), strict=True) if count]
    return in_turn((job_set for each in busy for job_set in each.held()), after, words)


def _scheduled(wanted: JobFilter, after: Cursor | None, words: Words) -> Iterator[StoredJob]:
    return by_time([each.scheduled() for each in _queues(wanted, "scheduled")], after, words)


def _blocked(wanted: JobFilter, after: Cursor | None, words: Words) -> Iterator[StoredJob]:
    return in_turn((each.blocked() for each in _queues(wanted, "blocked")), after, words)


def _parked(wanted: JobFilter, after: Cursor | None, words: Words) -> Iterator[StoredJob]:
    return in_turn((each.parked() for each in _queues(wanted, "parked")), after, words)


def _cancelled(wanted: JobFilter, after: Cursor | None, words: Words) -> Iterator[StoredJob]:
    job_sets = (each.cancelled() for each in _queues(wanted, "cancelled"))
    return in_turn(job_sets, after, words, down=True)


def _dead(wanted: JobFilter, after: Cursor | None, words: Words) -> Iterator[StoredJob]:
    if wanted.until is not None and after is None:
        after = Cursor(JobSet("", 0, ""), wanted.until)
    return by_time(dead_job_sets(wanted), after, words, down=True)


def _history(wanted: JobFilter, after: Cursor | None, words: Words) -> Iterator[StoredJob]:
    job_sets = [each.history() for each in _queues(wanted, "history")]
    return still_kept(by_time(job_sets, after, words, down=True))


# Each source comes with the first words of its keys' names, which tell whose a cursor is.
_SOURCES: dict[str, list[tuple[Source, tuple[str, ...]]]] = {
    "ready": [(_ready, ())],
    "scheduled": [(_scheduled, ()), (_blocked, ("blocked",))],
    "running": [(_running, ())],
    "dead": [(_dead, ())],
    "succeeded": [(_history, ())],
    "cancelled": [(_cancelled, ()), (_history, ("history",))],
    # This is the order of a job's life, so that a job that moves on meanwhile isn't missed.
    "all": [
        (_parked, ()),
        (_lists, ("ready", "suspect")),
        (_running, _HELD),
        (_dead, ("dead",)),
        (_history, ("history",)),
    ],
}
