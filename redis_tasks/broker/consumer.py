"""One process's hold on one queue: a mirror of its processing list, and the exchange.

The list has a version, and a script changes it only if the caller names that version. So jobs
can be settled by position, and a repeated or late command, a sweep or a failover all end the
same way: nothing changes, the reply shows the real list, and `_reconcile` adopts it.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.json import encode

from redis_tasks.broker.cancellations import CancellationCache
from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.scripts import script
from redis_tasks.protocol.commands import (
    ACK,
    MAX_BATCH_BYTES,
    MAX_BATCH_JOBS,
    Piggyback,
    Settlement,
    Source,
    microseconds,
)
from redis_tasks.protocol.keys import Keys

_UNKNOWN = -1


class Delivery(Struct, eq=False):
    """A job in a processing list. It leaves with the first exchange after it has a verdict."""

    body: bytes
    settlement: Settlement | None = None
    # False if other jobs may have these very bytes, as those without an id may.
    distinct: bool = True


C = TypeVar("C", bound=Delivery)


class Exchange(NamedTuple, Generic[C]):
    claimed: list[C]
    settled: list[C]
    lost: list[C]  # no longer ours: someone took this process for dead
    now: int = 0  # Redis's clock, in microseconds
    in_sync: bool = False  # if not, nothing was done, and the verdicts must be sent again
    more: bool = True  # whether another exchange might find a job
    next_due: float | None = None  # seconds until a scheduled or limited job may be ready
    paused: bool = False
    outgoing: bool = False
    # The answer to the notes:
    cancelled: Collection[str] = ()  # of the ids that were checked
    superseded: Collection[str] = ()  # debounced jobs, of which a later call has started
    early: Collection[str] = ()  # debounced jobs, of which an earlier call is just starting
    tracked: Mapping[str, int] = {}  # jobs that a merged call wants tracked, and for how long


class Consumer(Generic[C]):
    def __init__(
        self, client: Client, keys: Keys, name: str, lease: float, claim: Callable[[bytes], C]
    ) -> None:
        self.held: list[C] = []
        self.cancellations = CancellationCache()
        self._client, self._keys, self._name, self._claim = client, keys, name, claim
        self._lease = microseconds(lease)
        self._version = 0
        self._exchange = script("exchange")

    def exchange(
        self, want: int, source: Source = Source.READY, notes: Piggyback | None = None
    ) -> Exchange[C]:
        """Settle the jobs that have a verdict and claim up to `want`. Safe to call after errors."""
        leaving, staying, settlement = self._settlement()
        head = (self._name, self._version, self._lease, min(want, MAX_BATCH_JOBS), int(source))
        extras = encode(notes) if notes else b"", self.cancellations.seen
        in_sync, self._version, now, bodies, *state = self._client.run(
            self._exchange, self._keys, *head, *extras, *settlement
        )
        if not in_sync:
            self.cancellations.reset()
            return self._reconcile(bodies, now)
        claimed = list(map(self._claim, bodies))
        self.held = staying + claimed
        more, next_due, paused, cancellations, next_marks, answer, outgoing = state
        if cancellations or self.cancellations.any:
            self.cancellations.update(cancellations, next_marks, MAX_BATCH_JOBS)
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

    def sweep(self, judge: Callable[[list[C]], None], even_if_leased: bool) -> list[C]:
        """Empty a dead process's list. `judge` gives verdicts; returns the jobs that were moved."""
        self._version = _UNKNOWN
        moved: list[C] = []
        while True:
            leaving, staying, settlement = self._settlement()
            head = (self._name, self._version, int(even_if_leased))
            reply = self._client.run(script("sweep"), self._keys, *head, *settlement)
            if reply is None:
                return moved  # it is alive after all
            in_sync, self._version, now, bodies = reply
            if not in_sync:
                judge(self._reconcile(bodies, now).claimed)
                continue
            moved += leaving
            self.held = staying
            if not staying:
                return moved

    def _settlement(self) -> tuple[list[C], list[C], list[Any]]:
        """What leaves now, what stays, and the arguments that tell lib/settle.lua so."""
        if not (held := self.held):
            return [], [], [0, 0, 0]
        start, end = 0, len(held)
        while start < end and held[start].settlement is ACK:
            start += 1
        while start < end and held[end - 1].settlement is ACK:
            end -= 1
        holes: list[int] = []
        to_back: list[tuple[int, Settlement]] = []
        to_front: list[tuple[int, Settlement]] = []
        for position in range(end - start):
            if (settlement := held[start + position].settlement) is ACK:
                holes.append(position)
            elif settlement is not None:
                front = settlement.ops.place and settlement.ops.place.front
                (to_front if front else to_back).append((position, settlement))
        steps: list[Any] = []
        gone, size = set(holes), 0
        # The oldest goes to the front last, and so is first in line again.
        for position, settlement in (*to_back, *reversed(to_front))[:MAX_BATCH_JOBS]:
            if size < MAX_BATCH_BYTES:
                step = encode(settlement.ops)
                size += len(held[start + position].body) + len(step)
                steps += position, step, settlement.body
                gone.add(position)
        middle = held[start:end]
        leaving = held[:start] + held[end:] + [middle[position] for position in gone]
        staying = [claim for position, claim in enumerate(middle) if position not in gone]
        return leaving, staying, [start, len(held) - end, len(holes), *holes, *steps]

    def _reconcile(self, bodies: list[bytes], now: int) -> Exchange[C]:
        mine: defaultdict[bytes, deque[C]] = defaultdict(deque)
        for claim in sorted(self.held, key=lambda claim: claim.settlement is not None):
            if claim.distinct:
                mine[claim.body].append(claim)
        held, adopted = [], []
        for body in bodies:
            if known := mine.get(body):
                held.append(known.popleft())
            else:
                adopted.append(self._claim(body))
                held.append(adopted[-1])
        kept = set(map(id, held))
        gone = [claim for claim in self.held if id(claim) not in kept]
        self.held = held
        settled = [claim for claim in gone if claim.settlement is not None]
        return Exchange(
            adopted, settled, [claim for claim in gone if claim.settlement is None], now
        )


def wait_for_job(client: Client, keys: Keys, consumer: str, block: float) -> bool:
    """Block until one job lands in the consumer's inbox. Its next exchange takes it from there."""
    command = (b"BLMOVE", keys.ready, keys(f"inbox:{consumer}"), b"RIGHT", b"LEFT", f"{block:.3f}")
    return client.call(keys.base, command) is not None
