"""Which jobs a caller means, and one walk through them over any number of queues."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from heapq import merge
from typing import TypedDict

import msgspec

from redis_tasks.admin.overview import inventories
from redis_tasks.app.application import current
from redis_tasks.broker.inspector import FIRST_PAGE, Inventory, Place, Shelf, Stored
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.message import NO_PAST, Error
from redis_tasks.tasks.registry import registry
from redis_tasks.utils import validators

_EPOCH = datetime.fromtimestamp(0, UTC)
_LAST_MOMENT = 10**17  # microseconds; a sender in another language may write anything
_MICROSECOND = timedelta(microseconds=1)
_decode_error = msgspec.json.Decoder(Error).decode


class Filters(TypedDict, total=False):
    """None or "" means any."""

    queue: str | None
    task: str | None
    error: str | None  # a part of "Type: message", in any letter case
    error_type: str | None
    before: datetime | None  # only jobs that had died by then


@dataclass(frozen=True, slots=True)
class Selection:
    queue: str
    task: str
    error: str
    error_type: str
    until: int | None

    @classmethod
    def of(cls, filters: Filters) -> "Selection":
        if unknown := filters.keys() - Filters.__annotations__.keys():
            raise TypeError(f"there is no filter {min(unknown)!r}")
        before = filters.get("before")
        if before and before.utcoffset() is None:
            raise ConfigurationError("before: expected a datetime with a time zone")
        return cls(
            filters.get("queue") or "",
            _as_typed(filters.get("task"), "task"),
            _as_typed(filters.get("error"), "error").lower(),
            _as_typed(filters.get("error_type"), "error_type"),
            score_of(before) if before else None,
        )

    def takes(self, stored: Stored) -> bool:
        if stored.cancelled or not self._takes_task(stored.job.task):
            return False
        if self.until is not None and stored.place.score > self.until:
            return False
        if not (self.error or self.error_type):
            return True
        return any(
            self.error_type in ("", last.type) and self.error in headline(last).lower()
            for last in errors_of(stored)[-1:]
        )

    def kinds(self, inventory: Inventory) -> list[str]:
        """The kinds of failure that it may take."""
        named = ((kind, *msgspec.json.decode(kind)) for kind in set(inventory.kind_names()))
        return [
            kind
            for kind, task, error_type in named
            if self._takes_task(task) and self.error_type in ("", error_type)
        ]

    def dead_shelves(self) -> list[Shelf]:
        if self.task or self.error_type:
            return [i.dead(kind) for i in inventories(self.queue) for kind in self.kinds(i)]
        return [inventory.dead() for inventory in inventories(self.queue)]

    def walk(self, state: str, after: Place | None = None) -> Iterator[Stored]:
        """Every job that it may take, and others too: a caller can stop after so many."""
        if state == "dead":
            shelves = self.dead_shelves()
            if self.until is not None and after is None:
                after = Place(Shelf("", 0, ""), self.until)
            yield from by_time(shelves, after, down=True)
            return
        queues = inventories(self.queue)
        if state == "scheduled":
            if after is None or after.shelf.timed:
                yield from by_time([inventory.scheduled() for inventory in queues], after)
                after = None
            yield from in_turn((inventory.blocked() for inventory in queues), after)
        else:
            shelves_of = Inventory.ready if state == "ready" else Inventory.running
            yield from in_turn((shelf for i in queues for shelf in shelves_of(i)), after)

    def _takes_task(self, name: str) -> bool:
        return not self.task or present_name(self.task) == present_name(name)


def by_time(shelves: list[Shelf], after: Place | None, down: bool = False) -> Iterator[Stored]:
    """Merges sorted sets. Jobs of one moment come shelf by shelf."""
    step, size = -1 if down else 1, max(2, FIRST_PAGE // max(len(shelves), 1))

    def read(shelf: Shelf) -> Iterator[Stored]:
        start = after
        if after and shelf != after.shelf:
            start = Place(shelf, after.score + step * (shelf < after.shelf))
        return current().broker.inventory(shelf.queue).read(shelf, start, down, size)

    return iter(merge(*map(read, sorted(shelves)), key=lambda stored: step * stored.place.score))


def in_turn(shelves: Iterable[Shelf], after: Place | None = None) -> Iterator[Stored]:
    for shelf in shelves:
        if after is None or shelf >= after.shelf:
            start = after if after and shelf == after.shelf else None
            yield from current().broker.inventory(shelf.queue).read(shelf, start)


def errors_of(stored: Stored) -> tuple[Error, ...]:
    earlier = (stored.job.past or NO_PAST).errors
    return (*earlier, _decode_error(stored.error)) if stored.error else earlier


def headline(error: Error) -> str:
    return f"{error.type}: {error.message}".removesuffix(": ")


def present_name(task: str) -> str:
    """A job may have been sent under an alias."""
    return registry[task].name if task in registry else task


def moment(microseconds: int) -> datetime:
    return _EPOCH + max(0, min(microseconds, _LAST_MOMENT)) * _MICROSECOND


def score_of(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def _as_typed(text: str | None, name: str) -> str:
    if text and not text.strip():  # as no filter, it would let `delete` take every job
        raise ConfigurationError(f"{name}: expected some text, got {validators.shown(text)}")
    return (text or "").strip()
