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
    paused: bool
    heads: list[bytes]  # the first job of each list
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
        levels = {0, *map(int, self._call("ZRANGEBYSCORE", "priorities", -100, 100))}
        for level in sorted(levels, reverse=True):
            yield from self._list(f"ready:{level}" if level else "ready")
        for gate in self._hash_fields("gates:limits"):
            yield from self._sorted(f"gate:line:{gate}", "parked", newest_first=False, timed=False)

    def running(self) -> Iterator[Stored]:
        for consumer in self._call("ZRANGE", "leases", 0, -1):
            yield from self._list(f"processing:{consumer.decode()}")

    def scheduled(self) -> Iterator[Stored]:
        """By time; then the steps of workflows that wait for other steps."""
        yield from self._sorted("scheduled", "parked", newest_first=False)
        yield from self._sorted("blocked", "parked", newest_first=False, timed=False)

    def cancelled(self, ids: Sequence[str]) -> set[str]:
        marks = self._call("ZMSCORE", "cancelled", *ids)
        return {job_id for job_id, mark in zip(ids, marks, strict=True) if mark}

    def cancel(self, job_id: str) -> bool:
        return bool(self._run("cancel", job_id))

    def hasten(self, job_id: str) -> None:
        """Make a scheduled job due now."""
        self._call("ZADD", "scheduled", "XX", 0, job_id)

    def set_paused(self, paused: bool) -> None:
        self._run("pause", int(paused))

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

    def _sorted(
        self, index: str, bodies: str, newest_first: bool, timed: bool = True
    ) -> Iterator[Stored]:
        order, after = "down" if newest_first else "up", ("", 0)
        while rows := self._run("read", index, bodies, order, *after):
            yield from (_stored(row) if timed else Stored(row[2]) for row in rows)
            after = rows[-1][0], rows[-1][1]

    def _hash_fields(self, name: str) -> Iterator[str]:
        cursor = None
        while cursor != b"0":
            cursor, page = self._call("HSCAN", name, cursor or 0, "COUNT", 200)
            yield from (field.decode() for field in page[::2])

    def _run(self, name: str, *args: Any) -> Any:
        return self._pool.attempt(Slot.run, script(name), self._keys, *args)

    def _call(self, command: str, key: str, *args: Any) -> Any:
        return self._pool.attempt(Slot.call, self._keys.base, (command, self._keys(key), *args))


def _stored(row: list[Any]) -> Stored:
    job_id, time, body, error = row
    return Stored(body, job_id.decode(errors="replace"), time, error)
