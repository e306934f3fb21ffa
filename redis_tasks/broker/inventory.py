"""Reads what a queue holds, and changes its dead jobs. Each call does a small, bounded piece."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.json import encode

from redis_tasks.broker.keys import WAKE, Keys
from redis_tasks.broker.messages import Parcel
from redis_tasks.broker.pool import Pool, Slot
from redis_tasks.broker.scripts import script


class Counts(NamedTuple):
    now: int
    ready: int
    scheduled: int
    running: int
    dead: int
    oldest: bytes | None
    workers: list[bytes]


class Stored(NamedTuple):
    body: bytes
    id: str = ""
    time: int | None = None  # due, or of death
    error: bytes | None = None


class Inventory:
    def __init__(self, pool: Pool, keys: Keys) -> None:
        self._pool, self._keys = pool, keys

    def counts(self) -> Counts:
        return Counts(*self._run("count"))

    def ready(self) -> Iterator[Stored]:
        """Next in line first. Jobs that move meanwhile may be missed."""
        yield from self._list("suspect")
        yield from self._list("ready")

    def running(self) -> Iterator[Stored]:
        for consumer in self._call("ZRANGE", "leases", 0, -1):
            yield from self._list(f"processing:{consumer.decode()}")

    def scheduled(self) -> Iterator[Stored]:
        return self._sorted("scheduled", "parked", newest_first=False)

    def dead(self, kind: str | None = None) -> Iterator[Stored]:
        """Newest first. Removing the ones already seen doesn't disturb the walk."""
        return self._sorted(f"dead:of:{kind}" if kind else "dead", "dead:jobs", newest_first=True)

    def dead_kinds(self) -> list[tuple[str, int, int]]:
        """Each kind of failure, with its count and its latest time."""
        return [(kind.decode(), count, latest) for kind, count, latest in self._run("dead_kinds")]

    def find_dead(self, job_id: str) -> Stored | None:
        rows = self._run("read", "dead", "dead:jobs", "one", job_id, 0)
        return next(map(_stored, rows), None)

    def revive(self, parcels: Sequence[Parcel]) -> int:
        """Replace these dead jobs by the parcels with their ids."""
        parts = [part for p in parcels for part in (p.id, encode(p.route), p.body)]
        return int(self._run("revive", *parts))

    def delete_dead(self, ids: Sequence[str]) -> int:
        return int(self._run("delete_dead", *ids))

    def _list(self, name: str) -> Iterator[Stored]:
        seen = 0
        while bodies := self._run("read_list", name, seen):
            seen += len(bodies)
            yield from (Stored(body) for body in bodies if body != WAKE)

    def _sorted(self, index: str, bodies: str, newest_first: bool) -> Iterator[Stored]:
        order, after = "down" if newest_first else "up", ("", 0)
        while rows := self._run("read", index, bodies, order, *after):
            yield from map(_stored, rows)
            after = rows[-1][0], rows[-1][1]

    def _run(self, name: str, *args: Any) -> Any:
        return self._pool.attempt(Slot.run, script(name), self._keys, *args)

    def _call(self, command: str, key: str, *args: Any) -> Any:
        return self._pool.attempt(Slot.call, self._keys.base, (command, self._keys(key), *args))


def _stored(row: list[Any]) -> Stored:
    job_id, time, body, error = row
    return Stored(body, job_id.decode(errors="replace"), time, error)
