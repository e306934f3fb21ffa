"""Lists the jobs in a state, all at once or a page at a time."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Unpack

from redis_tasks.admin.filters import Filters, JobFilter, moment
from redis_tasks.admin.job_info import JobInfo, decode_cursor, describe, encode_cursor
from redis_tasks.admin.lookup import find, own_id
from redis_tasks.admin.overview import inspectors
from redis_tasks.admin.sources import LOOK_AHEAD, walk
from redis_tasks.app.application import current_app
from redis_tasks.broker.job_sets import StoredJob
from redis_tasks.broker.queue_client import gather, holding
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.commands import MAX_BATCH_BYTES
from redis_tasks.utils import validators

STATES = ("ready", "scheduled", "running", "dead", "succeeded", "cancelled")
_SYNONYMS = {"queued": "ready", "failed": "dead", "canceled": "cancelled"}
# A page of a search ends after this many seconds: with a match, and without one.
_SEARCH_TIME, _FRUITLESS_SEARCH_TIME = 0.15, 1.0


@dataclass(frozen=True, slots=True)
class Page:
    """One page of a listing of jobs."""

    jobs: list[JobInfo]
    next: str | None  # pass it as `after` to get the next page; None on the last page
    looked: int = 0  # about how many jobs were looked at for this page


def jobs(state: str = "all", **filters: Unpack[Filters]) -> Iterator[JobInfo]:
    """Yield the matching jobs in `state`, reading them lazily.

    Ready jobs come in running order, scheduled jobs soonest first, and the others newest first.
    """
    state, wanted = _validate(state, filters)
    return (describe(each) for each in walk(state, wanted) if _is_wanted(each, state, wanted))


def page(
    state: str = "all", *, after: str | None = "", limit: int = 50, **filters: Unpack[Filters]
) -> Page:
    """Return one page of `jobs()`, doing a bounded amount of work.

    If few jobs match, a page may be short or empty and still have a `next`.
    """
    state, wanted = _validate(state, filters)
    try:
        limit = validators.integer(1)(limit)
    except ValueError as error:
        raise ConfigurationError(f"limit: {error}") from None
    if not (last := decode_cursor(after or "")) and after:
        raise ConfigurationError(f"after: {after!r:.80} isn't the `next` of a page")
    found: dict[object, JobInfo] = {}
    is_by_id = state == "all" and not after and own_id(wanted.search)
    if is_by_id and (named := find(wanted.search, wanted.queue)) and wanted.matches(named):
        found[named.id] = describe(named)
    started, looked, size = time.monotonic(), 0, 0
    for decoded, stored in enumerate(walk(state, wanted, last)):
        if wanted.search or not stored.state:
            patience = _SEARCH_TIME if found or not wanted.search else _FRUITLESS_SEARCH_TIME
            is_enough = time.monotonic() - started > patience and decoded > 0
        else:
            is_enough = decoded >= LOOK_AHEAD or size >= MAX_BATCH_BYTES
        taken = _is_wanted(stored, state, wanted)
        if last and (is_enough or (taken and len(found) == limit)):
            return Page(list(found.values()), encode_cursor(last), looked)
        if taken:  # a search may meet a job again in its next state
            found[stored.id if state == "all" and stored.id else decoded] = describe(stored)
        last, looked, size = stored.cursor, looked + stored.stands_for, size + stored.size
    return Page(list(found.values()), None, looked)


def history_setting() -> float | None:
    """Return HISTORY, in seconds."""
    return current_app().settings.history


def history_start(queue: str | None = None) -> datetime | None:
    """Return the time since which no ended job has left the history, or None if it is empty."""
    queues = holding(inspectors(queue), "history")
    oldest = gather([(q, (b"XRANGE", q.keys("history"), "-", "+", "COUNT", 1)) for q in queues])
    marks = gather([(q, (b"ZRANGE", q.keys("history:marks"), 0, 0, "WITHSCORES")) for q in queues])
    starts = [
        (int(entries[0][0].partition(b"-")[0]), bool(mark and float(mark[1])))
        for entries, mark in zip(oldest, marks, strict=True)
        if entries
    ]
    if not starts:
        return None
    cut_short = [start for start, was_cut in starts if was_cut]
    start = max(cut_short) if cut_short else min(starts)[0]
    return moment(round(max(start / 1000, time.time() - (history_setting() or time.time())) * 1e6))


def _is_wanted(stored: StoredJob, state: str, wanted: JobFilter) -> bool:
    return state in ("all", stored.state) and wanted.matches(stored)


def _validate(state: str, filters: Filters) -> tuple[str, JobFilter]:
    clean, wanted = state.strip().lower(), JobFilter.of(filters)
    if (clean := _SYNONYMS.get(clean, clean)) not in (*STATES, "all"):
        raise ConfigurationError(
            f"the state must be one of {', '.join(STATES)}, all; not {state!r}"
        )
    if wanted.until is not None and clean != "dead":
        raise ConfigurationError("before: only dead jobs can be selected by time")
    return clean, wanted
