"""Sends jobs, so that a resend after a lost reply adds nothing."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.json import decode, encode

from redis_tasks.broker import queues
from redis_tasks.broker.connection.pool import ClientPool, ProducerClient
from redis_tasks.broker.connection.replicas import Replicas
from redis_tasks.broker.connection.scripts import script
from redis_tasks.broker.connection.topology import Topology
from redis_tasks.config.settings import Settings
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.commands import (
    MAX_BATCH_BYTES,
    MAX_BATCH_JOBS,
    FollowUp,
    OutgoingJob,
    Route,
)
from redis_tasks.protocol.keys import OUTGOING, Keys, queue_keys, registry_keys

_AMBIGUOUS_NOTE = "The job may have been sent."
_LARGE = 16_000  # bytes per job
_REGISTER_EVERY = 60  # so that a queue in use is never forgotten
_CHECK_EVERY = 0.0001  # sends in a tight loop needn't each look at the list of queues


class _Registration(Struct):
    keys: Keys
    until: float
    check_at: float = 0.0


class Producer:
    def __init__(self, settings: Settings, topology: Topology, pool: ClientPool) -> None:
        self._prefix = settings.prefix
        self._pool = pool
        self._replicas = settings.wait_replicas and Replicas(topology, settings.wait_replicas)
        self._registered: dict[str, _Registration] = {}
        # On a cluster another shard holds the list of queues, where a send's script can't read it.
        on_cluster = settings.url.kind == "cluster"
        self._registry_if_near = () if on_cluster else registry_keys(self._prefix)[:1]
        self._plain, self._routed = script("send"), script("send_routed")

    def send(self, parcels: Sequence[OutgoingJob]) -> None:
        """Each queue gets its jobs in order. Raises BrokerUnavailable, and buffers nothing."""
        if len(parcels) == 1:
            return self._pool.attempt(self._push, parcels, ambiguous_note=_AMBIGUOUS_NOTE)
        sent, planned = 0, list(batches(parcels))
        for batch in (*planned, *batches(_mark_early_steps(planned))):
            try:
                self._pool.attempt(
                    self._push, batch, ambiguous_note=f"{len(batch)} may have been sent."
                )
            except BrokerUnavailable as error:
                progress = (
                    f"{min(sent, len(parcels))} of {len(parcels)} jobs were sent before that."
                )
                raise BrokerUnavailable(f"{error} {progress}") from error
            sent += len(batch)

    def release(self, parcels: Sequence[OutgoingJob]) -> None:
        """These were sent with `once` and are now gone from their source: let the markers lapse."""
        for batch in batches(parcels):
            keys, ids = (
                queue_keys(self._prefix, batch[0].queue),
                [p.route.id for p in batch if p.route],
            )
            self._pool.attempt(ProducerClient.run, script("expire_markers"), keys, *ids)

    def forward(self, queue: str) -> None:
        """Deliver what the queue's jobs have left for other queues. Many may do so at once."""
        keys = queue_keys(self._prefix, queue)
        for name in OUTGOING:
            next_page = partial(
                self._pool.attempt, ProducerClient.run, script("forwarded"), keys, name
            )
            entries = next_page()
            while entries:
                messages = [decode(entry, type=FollowUp) for entry in entries]
                self.send([message.parcel() for message in messages])
                entries = next_page(*entries)
                self.release(
                    [m.parcel() for m in messages if m.route.once and not m.keep_dedupe_marker]
                )

    def _push(self, client: ProducerClient, batch: Sequence[OutgoingJob]) -> None:
        first = batch[0]
        known, now = self._registered.get(first.queue), time.monotonic()
        if known is None or known.until < now:
            known = self._register(client, first.queue)
        keys: Sequence[bytes] = known.keys
        if known.check_at < now:
            keys, known.check_at = (*keys, *self._registry_if_near), now + _CHECK_EVERY
        if len(batch) == 1 and first.route is None and len(first.body) < _LARGE:
            listed = client.run(self._plain, keys, client.producer, client.sequence, first.body)
        else:
            listed = self._push_any(client, keys, batch)
        if self._replicas:
            self._replicas.confirm(client, keys[0])
        if not listed:  # Redis has lost its data since this process registered the queue
            self._register(client, first.queue)

    def _push_any(
        self, client: ProducerClient, keys: Sequence[bytes], batch: Sequence[OutgoingJob]
    ) -> Any:
        """Returns whether the queue is known to be listed."""
        bodies = [parcel.body for parcel in batch if parcel.route is None]
        stamp = client.producer, client.sequence
        if len(bodies) < len(batch):
            pairs = [part for p in batch for part in (encode(p.route) if p.route else b"", p.body)]
            listed, merged = client.run(self._routed, keys, *stamp, *pairs)
            for position, job_id in decode(merged or b"{}").items():
                batch[int(position) - 1].id = job_id
            return listed
        if len(bodies[0]) < _LARGE:
            return client.run(self._plain, keys, *stamp, *bodies)
        push = b"LPUSH", keys[1], *bodies
        return client.run_after(push, script("send_large"), keys, *stamp, len(bodies))

    def _register(self, client: ProducerClient, queue: str) -> _Registration:
        fresh = _Registration(queue_keys(self._prefix, queue), time.monotonic() + _REGISTER_EVERY)
        if queue in self._registered:  # a repeat that fails mustn't fail the send's next try too
            self._registered[queue] = fresh
        queues.register(client, self._prefix, queue)
        self._registered[queue] = fresh
        return fresh


def _mark_early_steps(planned: list[list[OutgoingJob]]) -> list[OutgoingJob]:
    """If a send fails halfway, no step may wait for ever. Returns the confirmations for its end."""
    confirmations = []
    for batch in planned if len(planned) > 1 else ():
        if batch[0].route and batch[0].route.after:  # later steps lead their batch
            for parcel in batch:
                if (route := parcel.route) and route.after and not route.once:  # an outbox resends
                    route.early = True
                    confirmation = Route(route.id, confirm=True)
                    confirmations.append(OutgoingJob(parcel.queue, route.id, b"", confirmation))
    return confirmations


def batches(parcels: Sequence[OutgoingJob]) -> Iterator[list[OutgoingJob]]:
    """Split by queue, into pieces that one script may move.

    The later steps of workflows go first, so that they are there when the earlier ones end.
    """
    lines: defaultdict[str, list[OutgoingJob]] = defaultdict(list)
    later_steps: defaultdict[str, list[OutgoingJob]] = defaultdict(list)
    for parcel in parcels:
        (later_steps if parcel.route and parcel.route.after else lines)[parcel.queue].append(parcel)
    if len(later_steps) == 1 and (queue := next(iter(later_steps))) in lines:
        later_steps[queue] += lines.pop(queue)  # one script: all of it is sent, or none
    for line in (*later_steps.values(), *lines.values()):
        start = 0
        while start < len(line):
            batch = line[start : start + MAX_BATCH_JOBS]
            while len(batch) > 1 and sum([len(parcel.body) for parcel in batch]) > MAX_BATCH_BYTES:
                del batch[len(batch) // 2 :]
            yield batch
            start += len(batch)
