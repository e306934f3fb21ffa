"""Sends jobs. Each send has a sequence number, so a resend after a lost reply adds nothing."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import chain

from msgspec import Struct
from msgspec.json import decode, encode
from redis.exceptions import OutOfMemoryError, ResponseError

from redis_tasks.broker import history, queues
from redis_tasks.broker.connection.client import NotSent
from redis_tasks.broker.connection.pool import ClientPool, ProducerClient, Unconfirmed
from redis_tasks.broker.connection.replicas import Replicas
from redis_tasks.broker.connection.scripts import script
from redis_tasks.broker.connection.topology import Topology
from redis_tasks.config.settings import Settings
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.batching import plan_batches, split_by_queue
from redis_tasks.protocol.commands import FollowUp, OutgoingJob
from redis_tasks.protocol.detached import stub
from redis_tasks.protocol.keys import OUTGOING, Keys, queue_keys, registry_keys
from redis_tasks.protocol.transport import NO_MERGES, MergedIds

_AMBIGUOUS_NOTE = "The job may have been sent."
_MAX_SHEDS = 10  # these empty any history, but workers may keep adding to it
_REGISTER_EVERY = 60  # a queue that is in use is never forgotten
# Each send checks that its queue is still in the list of queues. In a tight loop, where the sends
# are less than _TIGHT_LOOP seconds apart, one check every _CHECK_EVERY seconds is enough.
_TIGHT_LOOP, _CHECK_EVERY = 0.0001, 0.002


class _Registration(Struct, gc=False):
    """What this process knows about a queue's entry in the list of queues."""

    keys: Keys
    until: float  # when to register the queue again
    checked_at: float = 0.0  # when a send last checked that the entry is still there
    sent_at: float = 0.0


class Producer:
    def __init__(self, settings: Settings, topology: Topology, pool: ClientPool) -> None:
        self._prefix, self._name = settings.prefix, settings.url.name
        self._pool = pool
        self._replicas = settings.wait_replicas and Replicas(topology, settings.wait_replicas)
        self._registered: dict[str, _Registration] = {}
        # On a cluster another shard holds the list of queues, where a send's script can't read it.
        on_cluster = settings.url.is_cluster
        self._registry_keys = () if on_cluster else registry_keys(self._prefix)[:1]
        self._plain, self._routed = script("send"), script("send_routed")

    def send(self, jobs: Sequence[OutgoingJob]) -> MergedIds:
        """Deliver the jobs, each queue's in order, or raise BrokerUnavailable."""
        if len(jobs) == 1:
            try:
                return self._pool.attempt(self._push, jobs, ambiguous_note=_AMBIGUOUS_NOTE)
            except BrokerUnavailable as error:
                error.unsent = _in_doubt(jobs, error)
                raise
        sent, merged, batches = 0, dict[str, str](), plan_batches(jobs)
        for number, batch in enumerate(batches, 1):
            note = f"{len(batch)} may have been sent."
            try:
                merged |= self._pool.attempt(self._push, batch, ambiguous_note=note)
            except BrokerUnavailable as error:
                progress = f"{min(sent, len(jobs))} of {len(jobs)} jobs were sent before that."
                error.args = (f"{error} {progress}",)
                error.unsent = [*_in_doubt(batch, error), *chain.from_iterable(batches[number:])]
                raise
            sent += len(batch)
        return merged

    def expire_markers(self, jobs: Sequence[OutgoingJob]) -> None:
        """Forget soon that these jobs were sent with `once`: nobody will send them again."""
        for batch in split_by_queue(jobs):
            keys, ids = queue_keys(self._prefix, batch[0].queue), [job.id for job in batch]
            self._pool.attempt(ProducerClient.run, script("expire_markers"), keys, *ids)

    def forward(self, queue: str) -> None:
        """Deliver the follow-ups that this queue's jobs have left for other queues.

        A follow-up is removed only once it has been delivered, and a second delivery changes
        nothing. So several workers may forward at once, and any of them may die halfway.
        """
        keys = queue_keys(self._prefix, queue)
        run = partial(self._pool.attempt, ProducerClient.run)
        for name in OUTGOING:
            page = run(script("forwarded"), keys, name)
            while page:
                follow_ups = [decode(entry, type=FollowUp) for entry in page]
                self.send([each.to_outgoing() for each in follow_ups])
                page = run(script("forwarded"), keys, name, *page)
                done = [f for f in follow_ups if f.route.once and not f.keep_dedupe_marker]
                self.expire_markers([each.to_outgoing() for each in done])

    def _push(
        self, client: ProducerClient, batch: Sequence[OutgoingJob], sheds: int = 0
    ) -> MergedIds:
        """Make one try at sending a batch for one queue."""
        first = batch[0]
        known, now = self._registered.get(first.queue), time.monotonic()
        try:
            if known is None or known.until < now:
                known = self._register(client, first.queue)
            keys: Sequence[bytes] = known.keys
            if now > known.sent_at + _TIGHT_LOOP or now > known.checked_at + _CHECK_EVERY:
                keys, known.checked_at = (*keys, *self._registry_keys), now
            known.sent_at = now
            if len(batch) == 1 and first.route is None and not first.arguments:  # as is usual
                body, merged = first.envelope, NO_MERGES
                listed = client.run(self._plain, keys, client.producer, client.sequence, body)
            else:
                listed, merged = self._push_any(client, keys, batch)
        except OutOfMemoryError:
            if sheds == _MAX_SHEDS or not history.shed(client, self._prefix, first.queue):
                raise
            return self._push(client, batch, sheds + 1)
        try:
            if self._replicas:
                self._replicas.confirm(client, keys[0])
            if not listed:  # Redis has lost its data since this process registered the queue
                self._register(client, first.queue)
        except (NotSent, ResponseError) as error:  # these would say that Redis hasn't got the jobs
            raise Unconfirmed(str(error)) from error
        return merged

    def _push_any(
        self, client: ProducerClient, keys: Sequence[bytes], batch: Sequence[OutgoingJob]
    ) -> tuple[bool, MergedIds]:
        """Return whether the queue is known to be in the list of queues, and the merges."""
        bodies = [job.envelope for job in batch if job.route is None]
        stamp = client.producer, client.sequence
        if len(bodies) < len(batch):
            pairs = [part for j in batch for part in (encode(j.route) if j.route else b"", j.body)]
            listed, merges = client.run(self._routed, keys, *stamp, *pairs)
            by_position = decode(merges or b"{}").items()
            return listed, {batch[int(position) - 1].id: other for position, other in by_position}
        if not [job for job in batch if job.arguments]:
            return client.run(self._plain, keys, *stamp, *bodies), NO_MERGES
        store: list[bytes | memoryview] = [b"MSET"]
        stubs: list[str | bytes] = []
        for number, job in enumerate(batch, 1):
            store += b"%bincoming:%d" % (keys[0], number), memoryview(job.arguments)
            stubs += job.id if job.arguments else "", stub(job)
        return client.run_after(tuple(store), script("send_large"), keys, *stamp, *stubs), NO_MERGES

    def _register(self, client: ProducerClient, queue: str) -> _Registration:
        fresh = _Registration(queue_keys(self._prefix, queue), time.monotonic() + _REGISTER_EVERY)
        if queue in self._registered:  # if a renewal fails, the send's next try goes on without it
            self._registered[queue] = fresh
        queues.register(client, self._prefix, queue, self._name)
        self._registered[queue] = fresh
        return fresh


def _in_doubt(batch: Sequence[OutgoingJob], error: BrokerUnavailable) -> list[OutgoingJob]:
    """Return copies of the jobs that Redis will ignore if the failed send has reached it."""
    return [job.rerouted(first_try=error.first_try) for job in batch]
