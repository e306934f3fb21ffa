"""Names the places in Redis that hold jobs, and reads a page of each kind of place."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from redis_tasks.broker.queue_client import QueueClient
from redis_tasks.protocol.detached import MARK
from redis_tasks.protocol.history import Ending, Entry
from redis_tasks.protocol.keys import WAKE
from redis_tasks.protocol.message import JobMessage, Unreadable, decode

PAGE_BYTES = 256 * 1024
# These are the values of `JobSet.rank`. Each priority's list is ranked around `PLAIN`.
TIMED, FIRST, PLAIN, LAST = 0, 1, 300, 600
END_OF_LIST = 2**52

# Words in lower case. A reader that is given some may skip the jobs that don't have them all.
Words = Sequence[bytes]

_STATES = {
    "dead": "dead",
    "inbox": "running",
    "processing": "running",
    "scheduled": "scheduled",
    "blocked": "scheduled",
}
_NO_JOB = JobMessage("")
_SUCCEEDED = Ending()
_decode_entry = msgspec.json.Decoder(Entry).decode
_split = msgspec.json.Decoder(list[Raw]).decode


class JobSet(NamedTuple):
    """A Redis key that holds or lists jobs. Job sets sort in the order in which they are shown."""

    queue: str
    rank: int
    name: str
    bodies: str = ""  # the hash with a sorted set's job bodies

    @property
    def timed(self) -> bool:
        """Whether its jobs are in order of time, which is their score."""
        return self.rank == TIMED

    @property
    def state(self) -> str:
        return _STATES.get(self.name.partition(":")[0], "ready")


class Cursor(NamedTuple):
    """The position of a job in a job set, from which a listing can resume."""

    job_set: JobSet
    score: int  # in a list, the number of jobs up to this one; in a hash, a cursor of HSCAN
    id: str = ""
    within: tuple[int, int] | None = None  # in the history: the entry's sequence, and a position


class Ended(NamedTuple):
    """What the history says about a job."""

    ending: Ending
    worker: str
    microseconds: int


class StoredJob(NamedTuple):
    """A job as it was read from a job set. With no `state`, it stands for skipped jobs."""

    cursor: Cursor
    state: str
    body: bytes = b""
    job: JobMessage = _NO_JOB
    error: bytes | None = None  # only a dead job has one
    ended: Ended | None = None
    stands_for: int = 1

    @property
    def id(self) -> str:
        return self.cursor.id or self.job.id

    @property
    def queue(self) -> str:
        return self.cursor.job_set.queue

    @property
    def size(self) -> int:
        return len(self.body) + self.job.detached + len(self.error or b"")


class Page(NamedTuple):
    jobs: list[StoredJob]
    last: Cursor | None  # the next page begins after it; None if this one is empty
    looked: int  # how many jobs the page had, including those that were skipped
    has_more: bool


def read_job(body: bytes) -> JobMessage:
    """Decode a job. An unreadable body becomes a job with no task, and the body as arguments."""
    try:
        return decode(body)
    except Unreadable:
        return JobMessage("", Raw(body))


def with_arguments(client: QueueClient, stored: StoredJob) -> StoredJob:
    """Return the job with the arguments that are stored beside it, if it has such."""
    if stored.job.detached and (arguments := client.call("GET", f"args:{stored.job.id}")):
        return stored._replace(job=replace(stored.job, args=Raw(arguments)))
    return stored


def list_page(
    client: QueueClient, job_set: JobSet, after: Cursor | None, down: bool, size: int, words: Words
) -> Page:
    step = -1 if down else 1
    start = max(after.score, 0) + step if after else END_OF_LIST if down else 1
    first, bodies = client.run("admin/read_list", job_set.name, start, size, PAGE_BYTES, _way(down))
    kept = [(at, bodies[at]) for at in _having(words, bodies) if bodies[at] != WAKE]
    jobs = [read_job(body) for _, body in kept]
    cancelled = client.call("ZMSCORE", "cancelled", *(job.id for job in jobs)) if jobs else ()
    state = job_set.state
    found = [
        StoredJob(Cursor(job_set, first + step * at), "cancelled" if score else state, body, job)
        for (at, body), job, score in zip(kept, jobs, cancelled, strict=True)
    ]
    is_full = len(bodies) >= size or sum(map(len, bodies)) >= PAGE_BYTES
    last = Cursor(job_set, first + step * (len(bodies) - 1))
    return Page(found, last if bodies else None, len(bodies), is_full)


def sorted_page(
    client: QueueClient, job_set: JobSet, after: Cursor | None, down: bool, size: int, words: Words
) -> Page:
    """Read one page of a sorted set. Cancelled jobs leave such sets, so it has none."""
    start = (after.id, after.score) if after else ("", "+inf" if down else "-inf")
    args = job_set.name, job_set.bodies, size, PAGE_BYTES, _way(down), *start
    rows = client.run("admin/read", *args)
    texts = [job_id + body + (error or b"") for job_id, _, body, error in rows]
    found = [_from_row(job_set, *rows[at]) for at in _having(words, texts)]
    is_full = len(rows) >= size or sum(map(len, texts)) >= PAGE_BYTES
    return Page(found, _from_row(job_set, *rows[-1]).cursor if rows else None, len(rows), is_full)


def find_in_sorted(client: QueueClient, job_set: JobSet, job_id: str) -> StoredJob | None:
    rows = client.run("admin/read", job_set.name, job_set.bodies, 1, PAGE_BYTES, "one", job_id, 0)
    return with_arguments(client, _from_row(job_set, *rows[0])) if rows else None


def parked_page(
    client: QueueClient, job_set: JobSet, after: Cursor | None, down: bool, size: int, words: Words
) -> Page:
    """Read all kinds of parked jobs, in no order. This is quick with any number of waitlists."""
    position = max(after.score, 0) if after else 0
    following, flat = client.call("HSCAN", job_set.name, position, "COUNT", 100)
    ids = [job_id.decode(errors="replace") for job_id in flat[::2]]
    done = ids.index(after.id) + 1 if after and after.id in ids else 0
    ids, bodies = ids[done:], flat[1::2][done:]
    found = []
    if kept := list(_having(words, bodies)):
        names = [ids[at] for at in kept]
        due, blocked = (client.call("ZMSCORE", name, *names) for name in ("scheduled", "blocked"))
        for at, *scores in zip(kept, due, blocked, strict=True):
            cursor, state = (
                Cursor(job_set, position, ids[at]),
                "scheduled" if any(scores) else "ready",
            )
            found.append(StoredJob(cursor, state, bodies[at], read_job(bodies[at])))
    if int(following):
        return Page(found, Cursor(job_set, int(following)), len(bodies), True)
    return Page(found, Cursor(job_set, position, ids[-1]) if ids else None, len(bodies), False)


def history_page(
    client: QueueClient, job_set: JobSet, after: Cursor | None, down: bool, size: int, words: Words
) -> Page:
    """Read whole entries of the history, newest first, until there are `size` jobs."""
    newest, resumed = "+", None
    if after:
        newest = f"{max(after.score, 0) // 1000}"
        if resumed := after.within:
            newest = f"{'' if resumed[1] else '('}{newest}-{resumed[0]}"
    # An entry may be large, and a listing of many queues needs only the first of most.
    count = min(size, 250) if resumed else 1
    entries = client.call("XREVRANGE", job_set.name, newest, "-", "COUNT", count)
    found: list[StoredJob] = []
    texts, looked, last = [entry for _, (_, entry) in entries], 0, None
    wanted = set(_having(words, texts))
    for at, (stream_id, (jobs, entry)) in enumerate(entries):
        before = resumed[1] if resumed and stream_id.decode() == newest else int(jobs)
        if at in wanted:
            found += _from_entry(job_set, stream_id, entry, before, words)
        looked, last = looked + before, stream_id
        if len(found) >= size:
            break
    is_full = len(entries) == count or len(found) >= size
    return Page(found, _entry_cursor(job_set, last, 0) if last else None, looked, is_full)


def _from_entry(
    job_set: JobSet, stream_id: bytes, encoded: bytes, before: int, words: Words
) -> Iterable[StoredJob]:
    entry = _decode_entry(encoded)
    bodies = list(map(bytes, _split(entry.jobs)[:before]))
    texts = bodies.copy()
    for at, ending in entry.endings.items() if words else ():
        if at < before:
            texts[at] += msgspec.json.encode(ending)
    cursor = _entry_cursor(job_set, stream_id, 0)
    assert cursor.within
    for at in reversed(_having(words, texts)):
        ended = Ended(entry.endings.get(at, _SUCCEEDED), entry.worker, entry.microseconds[at])
        own = Cursor(job_set, cursor.score, "", (cursor.within[0], at))
        yield StoredJob(own, ended.ending.state, bodies[at], read_job(bodies[at]), None, ended)


def _entry_cursor(job_set: JobSet, stream_id: bytes, position: int) -> Cursor:
    milliseconds, sequence = map(int, stream_id.split(b"-"))
    return Cursor(job_set, milliseconds * 1000, "", (sequence, position))


def _from_row(job_set: JobSet, job_id: bytes, score: int, body: bytes, error: Any) -> StoredJob:
    cursor = Cursor(job_set, score, job_id.decode(errors="replace"))
    return StoredJob(cursor, job_set.state, body, read_job(body), error)


def _having(words: Words, texts: list[bytes]) -> Sequence[int]:
    """Return the positions of the texts that may hold every word."""
    positions: Sequence[int] = range(len(texts))
    if words:
        whole = b"".join(texts).lower()
        if MARK in whole:  # the words may be in arguments that are stored beside a job
            return [
                at for at in positions if MARK in texts[at].lower() or _having(words, [texts[at]])
            ]
        if not all(word in whole for word in words):  # most pages of a search end here
            return ()
    for word in words:
        positions = [at for at in positions if word in texts[at].lower()]
    return positions


def _way(down: bool) -> str:
    return "down" if down else "up"
