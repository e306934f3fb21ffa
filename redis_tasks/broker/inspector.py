"""Reads what a queue holds, and changes its dead jobs. Each call does a small, bounded piece."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.json import encode

from redis_tasks.broker import leases
from redis_tasks.broker.connection import replicas
from redis_tasks.broker.connection.pool import Pool, Slot
from redis_tasks.broker.connection.scripts import script
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.commands import Parcel
from redis_tasks.protocol.keys import WAKE, Keys
from redis_tasks.protocol.message import Envelope, Unreadable, decode

# Pages grow from the first size to the last, since most readers want only a few jobs.
FIRST_PAGE, PAGE = 25, 100
PAGE_BYTES = 256 * 1024
_SCAN = 1000


class Counts(NamedTuple):
    now: int
    ready: int
    scheduled: int
    running: int
    dead: int
    paused: bool
    heads: list[bytes]  # the first job of each list
    first_due: int | None
    workers: list[bytes]


class Shelf(NamedTuple):
    """One list or sorted set of jobs. Shelves sort in the order in which they are shown."""

    queue: str
    rank: int
    name: str
    bodies: str = ""  # the hash with the jobs of a sorted set; a list holds them itself

    @property
    def timed(self) -> bool:
        return self.rank == _TIMED


_TIMED, _FIRST, _PLAIN, _LAST = 0, 1, 300, 600  # a priority's list is ranked around `_PLAIN`


class Place(NamedTuple):
    shelf: Shelf
    score: int  # in a list, the number of jobs up to this one
    id: str = ""


class Stored(NamedTuple):
    place: Place
    body: bytes
    job: Envelope
    error: bytes | None = None
    cancelled: bool = False

    @property
    def id(self) -> str:
        return self.place.id or self.job.id

    @property
    def queue(self) -> str:
        return self.place.shelf.queue

    @property
    def size(self) -> int:
        return len(self.body) + len(self.error or b"")


class Kind(NamedTuple):
    """Dead jobs with one task and one type of error, and the newest of them."""

    name: bytes
    size: int
    id: bytes
    time: int
    error: bytes
    body: bytes  # empty if it is large


class Inventory:
    def __init__(self, pool: Pool, keys: Keys, queue: str) -> None:
        self._pool, self._keys, self.queue = pool, keys, queue

    def counts(self) -> Counts:
        counts = Counts(*self._run("admin/count"))
        heads = (self._attempt(Slot.call, self._keys.base, ("LINDEX", *at)) for at in counts.heads)
        return counts._replace(heads=list(filter(None, heads)))

    def seconds(self) -> int:
        """Redis's clock."""
        return int(self._attempt(Slot.call, self._keys.base, ("TIME",))[0])

    def server_facts(self) -> dict[str, str]:
        facts: dict[str, str] = self._attempt(leases.server_facts, self._keys.base)
        return facts

    def may_wait(self) -> bool:
        return bool(self._attempt(replicas.may_wait, self._keys.base))

    def ready(self) -> Iterator[Shelf]:
        yield Shelf(self.queue, _FIRST, "suspect")
        levels = {0, *map(float, self._call("ZRANGEBYSCORE", "priorities", -100, 999))}
        for level in sorted(levels, reverse=True):  # a level may be half a priority
            name = f"ready:{level:g}" if level else "ready"
            yield Shelf(self.queue, _PLAIN - int(2 * level), name)
        for gate in sorted(self.hash("gates:limits")):
            yield Shelf(self.queue, _LAST, f"gate:line:{gate.decode()}", "parked")

    def running(self) -> Iterator[Shelf]:
        for consumer in sorted(self._call("ZRANGE", "leases", 0, -1)):
            yield Shelf(self.queue, _PLAIN, f"processing:{consumer.decode()}")

    def scheduled(self) -> Shelf:
        return Shelf(self.queue, _TIMED, "scheduled", "parked")

    def blocked(self) -> Shelf:
        return Shelf(self.queue, _PLAIN, "blocked", "parked")

    def dead(self, kind: str | None = None) -> Shelf:
        return Shelf(self.queue, _TIMED, f"dead:of:{kind}" if kind else "dead", "dead:jobs")

    def read(
        self, shelf: Shelf, after: Place | None = None, down: bool = False, size: int = FIRST_PAGE
    ) -> Iterator[Stored]:
        """A list that changes meanwhile may show a job twice or not at all; a sorted set won't."""
        while True:
            if shelf.bodies:
                page = self._sorted_page(shelf, after, "down" if down else "up", size)
            else:
                page = self._list_page(shelf, max(after.score, 0) if after else 0, size)
            yield from (stored for stored in page if stored.body != WAKE)
            if len(page) < size and sum(stored.size for stored in page) < PAGE_BYTES:
                return
            after, size = page[-1].place, min(2 * size, PAGE)

    def waiting(self) -> Iterator[Stored]:
        """Every job that is neither running nor dead."""
        for shelf in (*self.ready(), self.scheduled(), self.blocked()):
            yield from (stored for stored in self.read(shelf) if not stored.cancelled)

    def find(self, shelf: Shelf, job_id: str) -> Stored | None:
        """In a sorted set."""
        return next(iter(self._sorted_page(shelf, Place(shelf, 0, job_id), "one", 1)), None)

    def kind_names(self) -> Iterator[str]:
        return (name.decode() for page in self._scan("SSCAN", "dead:kinds") for name in page)

    def kinds(self, names: Sequence[str]) -> Iterator[Kind]:
        done = 0
        while done < len(names):
            rows = self._run("admin/dead_kinds", PAGE_BYTES, *names[done : done + PAGE])
            done += len(rows)
            yield from (Kind(*row) for row in rows if row)

    def count_until(self, shelf: Shelf, score: int | None) -> int:
        return int(self._call("ZCOUNT", shelf.name, "-inf", "+inf" if score is None else score))

    def hash(self, name: str) -> dict[bytes, bytes]:
        fields: dict[bytes, bytes] = {}
        for page in self._scan("HSCAN", name):
            fields.update(zip(page[::2], page[1::2], strict=True))
        return fields

    def numbers(self, fields: Mapping[str, list[str]]) -> list[int]:
        """Fields of several hashes, in one round trip."""
        return list(self._run("admin/numbers", encode(list(fields.items()))))

    def cancel(self, job_id: str) -> bool:
        return bool(self._run("cancel", job_id))

    def hasten(self, job_id: str) -> None:
        """Make a scheduled job due now."""
        self._call("ZADD", "scheduled", "XX", 0, job_id)

    def forget_starts(self) -> int:
        """Let the rate limits that hold jobs back begin afresh. Returns how many there were."""
        gates = self._call("ZRANGE", "gates:due", 0, -1)
        for gate in gates:
            self._call("DEL", f"gate:starts:{gate.decode()}")
            self._call("ZADD", "gates:due", 0, gate)
        return len(gates)

    def set_paused(self, paused: bool) -> None:
        self._run("admin/pause", int(paused))

    def revive(self, parcels: Sequence[Parcel]) -> int:
        """Replace these dead jobs by the parcels with their ids."""
        parts = [part for p in parcels for part in (p.id, encode(p.route), p.body)]
        return int(self._run("admin/retry_dead", *parts))

    def delete_dead(self, ids: Sequence[str]) -> int:
        return int(self._run("admin/delete_dead", *ids))

    def _list_page(self, shelf: Shelf, skip: int, size: int) -> list[Stored]:
        bodies = self._run("admin/read_list", shelf.name, skip, size, PAGE_BYTES)
        jobs = list(map(read_job, bodies))
        marks = self._call("ZMSCORE", "cancelled", *(job.id for job in jobs)) if jobs else ()
        return [
            Stored(Place(shelf, number), body, job, None, bool(mark))
            for number, (body, job, mark) in enumerate(
                zip(bodies, jobs, marks, strict=True), skip + 1
            )
        ]

    def _sorted_page(
        self, shelf: Shelf, after: Place | None, order: str, size: int
    ) -> list[Stored]:
        """Cancelling takes a job out of a sorted set, so none of these is marked."""
        start = (after.id, after.score) if after else ("", "-inf" if order == "up" else "+inf")
        rows = self._run("admin/read", shelf.name, shelf.bodies, size, PAGE_BYTES, order, *start)
        return [
            Stored(
                Place(shelf, score, job_id.decode(errors="replace")), body, read_job(body), error
            )
            for job_id, score, body, error in rows
        ]

    def _scan(self, command: str, name: str) -> Iterator[list[bytes]]:
        cursor = None
        while cursor != b"0":
            cursor, page = self._call(command, name, cursor or 0, "COUNT", _SCAN)
            yield page

    def _run(self, name: str, *args: Any) -> Any:
        return self._attempt(Slot.run, script(name), self._keys, *args)

    def _call(self, command: str, key: str, *args: Any) -> Any:
        return self._attempt(Slot.call, self._keys.base, (command, self._keys(key), *args))

    def _attempt(self, action: Callable[..., Any], *args: Any) -> Any:
        try:
            return self._pool.attempt(action, *args)
        except BrokerUnavailable as error:
            reason = str(error)
            if "WRONGTYPE" in reason:
                reason = (
                    f"a key that begins with {self._keys.base.decode()} holds the wrong type of "
                    "value. Rename or delete it; does something else write to this Redis?"
                )
            raise BrokerUnavailable(f"queue {self.queue}: {reason}") from error


def read_job(body: bytes) -> Envelope:
    """What isn't a job reads as one with no task, whose arguments are all of it."""
    try:
        return decode(body)
    except Unreadable:
        return Envelope("", Raw(body))
