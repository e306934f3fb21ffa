"""Finds one job by its id, wherever it is, and the other steps of its workflow."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Literal

from redis_tasks.admin.job_info import JobInfo, decode_cursor, describe
from redis_tasks.admin.overview import inspectors, queue_named, queues
from redis_tasks.admin.search import words_in
from redis_tasks.admin.sources import LISTS, LOOK_AHEAD, in_turn, still_kept
from redis_tasks.app.application import current_app
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.broker.job_sets import Cursor, JobSet, StoredJob, Words, read_job
from redis_tasks.broker.queue_client import holding
from redis_tasks.errors import NotTracked
from redis_tasks.outbox.relay import holds
from redis_tasks.protocol.message import NO_CONTROL, queue_of, token_prefix
from redis_tasks.protocol.transport import JobRecord
from redis_tasks.tasks.handle import get_job

_ANY_KEY = (*LISTS, "leases", "parked", "dead", "history")
_CLOCK_SKEW = 60 * 10**6  # microseconds
_WORTH_A_PASS = 10  # decoding a list's jobs takes about as long as this many searches of it
_WORKFLOW_TIME = 1.0  # the seconds that the search for a workflow's steps may take


@dataclass(frozen=True, slots=True)
class Workflow:
    """A workflow's steps. Those that have left the history, or weren't reached, are missing."""

    id: str
    size: int
    steps: list[JobInfo]


def own_id(given: str) -> str | None:
    """Return the id as it is stored, or None if Celery or another language's sender chose it."""
    try:
        queue, _, token = get_job(given).id.rpartition(".")
    except NotTracked:
        return None
    return f"{queue_named(queue)}.{token}"


def status_record(given: str) -> JobRecord | None:
    """Return a tracked job's record. Its id is another job's if the call was merged into that."""
    job_id = own_id(given)
    return current_app().broker.store(queue_of(job_id)).get_status(job_id) if job_id else None


def find(given: str, queue: str | None = None, near: str = "") -> StoredJob | None:
    """Return the job with this id, or the latest job that Celery knows by it."""
    if job_id := own_id(given):
        places = _places(inspectors(queue or queue_of(job_id))[0], job_id, decode_cursor(near))
        return next((stored for stored in places if stored and stored.id == job_id), None)
    if not (job_id := given.strip()):
        return None
    spellings = dict.fromkeys((job_id, job_id.lower()))
    in_use = holding(inspectors(queue), *_ANY_KEY)
    everywhere = chain.from_iterable(_anywhere(each, job_id, spellings) for each in in_use)
    return next((it for it in everywhere if it.id == job_id or it.job.celery_id in spellings), None)


def find_each(ids: Sequence[str]) -> Iterator[StoredJob | None]:
    """Yield what `find` gives for each id. A job may have moved on since it was read.

    Once a job is found far back in a list, one pass over that list looks for all the later ids.
    """
    listed: dict[str, StoredJob] = {}
    passed: set[JobSet] = set()
    for done, given in enumerate(ids, 1):
        yield (stored := listed.pop(given, None) or find(given))
        if not stored or stored.cursor.score <= LOOK_AHEAD or len(ids) - done < _WORTH_A_PASS:
            continue
        job_set, inspector = stored.cursor.job_set, current_app().broker.inspector(stored.queue)
        if job_set not in passed and job_set in inspector.lists():
            passed.add(job_set)
            later = set(ids[done:])
            listed |= {it.id: it for it in inspector.read(job_set, down=True) if it.id in later}


def where_unsent(id: str) -> Literal["outbox", "transaction"] | None:
    """Return where a job may be that Redis doesn't have.

    A job in an outbox can be seen. One in an open transaction can't, so "transaction" means only
    that the id is one of ours, and that its queue is known.
    """
    if not (job_id := own_id(id)):
        return None
    if any(holds(database, job_id) for database in current_app().outbox_databases()):
        return "outbox"
    return "transaction" if queue_of(job_id) in queues() else None


def workflow(job: JobInfo) -> Workflow:
    """Return the workflow of which this job is a step."""
    if not (info := (read_job(job.body).control or NO_CONTROL).workflow):
        return Workflow("", 1, [job])
    in_use = holding([each for each in inspectors(None) if each.queue in info.queues], *_ANY_KEY)
    deadline, steps = time.monotonic() + _WORKFLOW_TIME, {job.id: job}
    words, sent_at = words_in(info.id.rpartition(".")[2]), info.sent_at * 1000 - _CLOCK_SKEW
    for stored in chain(_blocked_after(job), _since(in_use, sent_at, words)):
        if stored.state and (stored.job.control or NO_CONTROL).workflow == info:
            steps[stored.id] = describe(stored)
        if len(steps) >= info.size or time.monotonic() > deadline:
            break
    return Workflow(info.id, info.size, list(steps.values()))


def _places(
    inspector: QueueInspector, job_id: str, near: Cursor | None
) -> Iterator[StoredJob | None]:
    """Yield what may be the job, from the places that are quick to search first."""
    words, started = words_in(job_id.rpartition(".")[2]), time.time() * 1e6 - _CLOCK_SKEW
    lists, history = [*inspector.lists(), inspector.cancelled()], inspector.history()

    def quick() -> Iterator[StoredJob | None]:
        yield inspector.find_parked(job_id)
        for job_set in lists:
            yield from _first(inspector.read(job_set, words=words))
        yield from in_turn(inspector.held(), words=words)
        yield inspector.find(inspector.dead(), job_id)

    if near and near.job_set in lists:  # the job has since moved towards the front, or left
        start = near._replace(score=near.score + LOOK_AHEAD // 2)
        yield from inspector.read(near.job_set, start, True, words=words)
    elif near and near.job_set == history:
        start = Cursor(history, near.score)
        yield from _first(still_kept(inspector.read(history, start, words=words)))
    yield from quick()
    yield from still_kept(inspector.read(history, words=words))
    yield from in_turn(lists, words=words, down=True)
    yield from quick()  # the job may have moved on meanwhile
    yield from _until(still_kept(inspector.read(history, words=words)), started)


def _anywhere(
    inspector: QueueInspector, job_id: str, spellings: Iterable[str]
) -> Iterator[StoredJob]:
    """Yield what may be the job. Celery's retries share an id, so live jobs come first."""
    words, dead = words_in(job_id), inspector.dead()
    job_sets = inspector.parked(), *inspector.lists(), inspector.cancelled(), *inspector.held()
    yield from in_turn(job_sets, words=words, down=True)
    ids = (inspector.ids_with_prefix(dead, token_prefix(each)) for each in spellings)
    yield from filter(None, (inspector.find(dead, each) for each in chain([job_id], *ids)))
    yield from still_kept(inspector.read(inspector.history(), words=words))


def _blocked_after(job: JobInfo) -> Iterator[StoredJob]:
    """Yield the parked steps that follow this one, which can be read by their ids."""
    pending, seen = list(job.successors), set(job.successors)
    while pending:
        step_id = pending.pop()
        if stored := current_app().broker.inspector(queue_of(step_id)).find_parked(step_id):
            yield stored
            new = {step.id for step in (stored.job.control or NO_CONTROL).successors} - seen
            pending += new
            seen |= new


def _since(queues: list[QueueInspector], oldest: int, words: Words) -> Iterator[StoredJob]:
    """Yield the jobs that may have these words, and may have been sent since that time."""

    def started() -> Iterator[StoredJob]:
        for each in queues:
            yield from in_turn(each.held(), words=words)
            yield from _until(each.read(each.dead(), down=True, words=words), oldest)
            yield from _until(still_kept(each.read(each.history(), words=words)), oldest)

    yield from started()
    for each in queues:
        job_sets = each.parked(), *each.lists(), each.cancelled()
        yield from in_turn(job_sets, words=words, down=True)
    yield from started()  # a step may have moved on meanwhile


def _first(jobs: Iterator[StoredJob]) -> Iterator[StoredJob]:
    looked = 0
    for stored in jobs:
        yield stored
        if (looked := looked + stored.stands_for) >= LOOK_AHEAD:
            return


def _until(newest_first: Iterator[StoredJob], oldest: float) -> Iterator[StoredJob]:
    return takewhile(lambda stored: stored.cursor.score >= oldest, newest_first)
