"""One process's copy of its processing list, and the exchange that keeps the two the same.

A claimed job stays in the processing list in Redis until it is settled. The list has a version,
and a script changes the list only if the caller names the current version. So a repeated or late
command, a sweep and a failover all end the same way: nothing changes, the reply shows the real
list, and `_resync` adopts it. The version is also what makes it safe to settle jobs by position.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.json import encode

from redis_tasks.broker.cancellations import CancellationCache
from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.scripts import script
from redis_tasks.broker.errors import translates_errors
from redis_tasks.protocol.commands import (
    ACK,
    MAX_BATCH_BYTES,
    MAX_BATCH_JOBS,
    Piggyback,
    Settlement,
    Source,
)
from redis_tasks.protocol.detached import key_of
from redis_tasks.protocol.keys import Keys
from redis_tasks.utils.clock import microseconds

_UNKNOWN_VERSION = -1
NOTHING_ENDED = (0, 0)  # the arguments for lib/history.lua


class Delivery(Struct, eq=False):
    """A job in a processing list. It leaves with the first exchange after it gets a settlement."""

    body: bytes
    settlement: Settlement | None = None
    distinct: bool = True  # False if another job may have the same bytes, as one without an id may
    arguments: bytes | None = None  # those that are stored beside the job


D = TypeVar("D", bound=Delivery)


class Exchange(NamedTuple, Generic[D]):
    """The reply to an exchange."""

    claimed: list[D]
    settled: list[D]
    lost: list[D]  # these were swept, because another worker took this process for dead
    now: int = 0  # Redis's clock, in microseconds
    in_sync: bool = False  # if False, nothing was done, and the settlements must be sent again
    more: bool = True  # another exchange might find a job
    next_due: float | None = None  # seconds until a scheduled or limited job may be ready
    paused: bool = False
    outgoing: bool = False  # follow-ups are waiting to be forwarded to other queues
    # The answers to the piggyback, by job id:
    cancelled: Collection[str] = ()
    superseded: Collection[str] = ()  # debounced jobs of which a later call has started
    early: Collection[str] = ()  # debounced jobs of which an earlier call is just starting
    tracked: Mapping[str, int] = {}  # jobs that a merged call wants tracked, and for how long


class Consumer(Generic[D]):
    """Claims and settles the jobs of one queue.

    `delivery` makes the object for a claimed job, and `record` the history of jobs that leave.
    """

    def __init__(
        self,
        client: Client,
        keys: Keys,
        name: str,
        lease: float,
        delivery: Callable[[bytes], D],
        record: Callable[[list[D]], Sequence[int | bytes]] = lambda leaving: NOTHING_ENDED,
    ) -> None:
        self._record = record
        self.held: list[D] = []  # in the order of the processing list
        self.cancellations = CancellationCache()
        self._client, self._keys, self._name, self._delivery = client, keys, name, delivery
        self._lease = microseconds(lease)
        self._version = 0
        self._exchange = script("exchange")

    @translates_errors
    def exchange(
        self, want: int, source: Source = Source.READY, piggyback: Piggyback | None = None
    ) -> Exchange[D]:
        """Send the pending settlements and claim up to `want` jobs. It is safe after any error."""
        leaving, staying, settlements = self._pending_settlements()
        head = (self._name, self._version, self._lease, min(want, MAX_BATCH_JOBS), int(source))
        extras = encode(piggyback) if piggyback else b"", self.cancellations.seen
        in_sync, version, now, bodies, *state = self._client.run(
            self._exchange, self._keys, *head, *extras, *settlements
        )
        if not in_sync:
            self.cancellations.reset()
            return self._resync(version, bodies, now)
        more, next_due, paused, cancelled_count, newly_cancelled, answer, outgoing, detached = state
        claimed = list(map(self._delivery, bodies))
        if detached:  # if this fails, the reply counts as lost
            self._load_arguments(claimed)
        self._version, self.held = version, staying + claimed
        if cancelled_count or self.cancellations.any:
            self.cancellations.update(cancelled_count, newly_cancelled, MAX_BATCH_JOBS)
        due_in = None if next_due < 0 else next_due / 1_000_000
        reply = Exchange(claimed, leaving, [], now, True, more, due_in, paused, outgoing)
        if not (answer and any(answer)):
            return reply
        cancelled, superseded, early, tracked = answer
        return reply._replace(
            cancelled=set(map(bytes.decode, cancelled)),
            superseded=set(map(bytes.decode, superseded)),
            early=set(map(bytes.decode, early)),
            tracked={job_id.decode(): ttl for job_id, ttl in tracked},
        )

    @translates_errors
    def sweep(
        self, settle: Callable[[list[D]], None], even_if_leased: bool, ending: bytes = b""
    ) -> list[D]:
        """Empty the list of a dead process, and return the jobs that were moved.

        `settle` must give a settlement to each job that is found there. With an `ending`, the
        process stays listed for an hour.
        """
        self._version = _UNKNOWN_VERSION
        moved: list[D] = []
        while True:
            leaving, staying, settlements = self._pending_settlements()
            head = (self._name, self._version, int(even_if_leased), ending)
            reply = self._client.run(script("sweep"), self._keys, *head, *settlements)
            if reply is None:
                return moved  # the process has renewed its lease after all
            in_sync, version, now, bodies = reply
            if not in_sync:
                settle(self._resync(version, bodies, now).claimed)
                continue
            self._version = version
            moved += leaving
            self.held = staying
            if not staying:
                return moved

    def _pending_settlements(self) -> tuple[list[D], list[D], list[Any]]:
        """Return the jobs that leave now, those that stay, and the arguments for lib/settle.lua."""
        if not (held := self.held):
            return [], [], [*NOTHING_ENDED, 0, 0, 0]
        # Acknowledged jobs at either end of the list are trimmed off together.
        start, end = 0, len(held)
        while start < end and held[start].settlement is ACK:
            start += 1
        while start < end and held[end - 1].settlement is ACK:
            end -= 1
        middle = held[start:end]
        acked: list[int] = []
        to_back: list[tuple[int, Settlement]] = []
        to_front: list[tuple[int, Settlement]] = []
        for position, delivery in enumerate(middle):
            if (settlement := delivery.settlement) is ACK:
                acked.append(position)
            elif settlement is not None:
                front = settlement.ops.place and settlement.ops.place.front
                (to_front if front else to_back).append((position, settlement))
        others: list[Any] = []
        gone, size = set(acked), 0
        # The oldest job is pushed to the front last, so that it is the first in line again.
        for position, settlement in (*to_back, *reversed(to_front))[:MAX_BATCH_JOBS]:
            if size < MAX_BATCH_BYTES:
                ops = encode(settlement.ops)
                size += len(middle[position].body) + len(ops)
                others += position, ops, settlement.body
                gone.add(position)
        leaving = held[:start] + held[end:] + [middle[position] for position in gone]
        staying = [delivery for position, delivery in enumerate(middle) if position not in gone]
        ended = self._record(leaving) if leaving else NOTHING_ENDED
        return leaving, staying, [*ended, start, len(held) - end, len(acked), *acked, *others]

    def _load_arguments(self, claimed: list[D]) -> None:
        if keys := {each: self._keys(name) for each in claimed if (name := key_of(each.body))}:
            found = self._client.call(self._keys.base, (b"MGET", *keys.values()))
            for delivery, arguments in zip(keys, found, strict=True):
                delivery.arguments = arguments

    def _resync(self, version: int, bodies: list[bytes], now: int) -> Exchange[D]:
        """Make `held` match the list that Redis has, and report the differences."""
        by_body: defaultdict[bytes, deque[D]] = defaultdict(deque)
        for delivery in sorted(self.held, key=lambda each: each.settlement is not None):
            if delivery.distinct:
                by_body[delivery.body].append(delivery)
        held, adopted = [], []
        for body in bodies:
            if known := by_body.get(body):
                held.append(known.popleft())
            else:  # it was claimed by an exchange whose reply was lost
                adopted.append(self._delivery(body))
                held.append(adopted[-1])
        kept = set(map(id, held))
        gone = [delivery for delivery in self.held if id(delivery) not in kept]
        self._load_arguments(adopted)
        self._version, self.held = version, held
        settled = [delivery for delivery in gone if delivery.settlement is not None]
        lost = [delivery for delivery in gone if delivery.settlement is None]
        return Exchange(adopted, settled, lost, now)


@translates_errors
def wait_for_job(client: Client, keys: Keys, consumer: str, block: float) -> bool:
    """Block until one job moves to the consumer's inbox, from which its next exchange takes it."""
    command = (b"BLMOVE", keys.ready, keys(f"inbox:{consumer}"), b"RIGHT", b"LEFT", f"{block:.3f}")
    return client.call(keys.base, command) is not None


@translates_errors
def ping(client: Client, keys: Keys) -> None:
    """Check that the queue's server answers."""
    client.call(keys.base, (b"EXISTS", keys.ready))
