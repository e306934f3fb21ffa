"""For the tests of an app: jobs wait in a fake Redis until the test runs them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from itertools import islice
from typing import Any, NamedTuple

from redis.connection import Connection

from redis_tasks.app.application import Deliver, Integration, current, substitute
from redis_tasks.broker import RedisBroker
from redis_tasks.broker.connection.topology import Topology
from redis_tasks.broker.consumer import Consumer
from redis_tasks.broker.inspector import QueueInspector, StoredJob
from redis_tasks.config.url import Address, Location
from redis_tasks.errors import ConfigurationError
from redis_tasks.execution import transitions
from redis_tasks.execution.attempt import Attempt, AttemptContext, current_attempt
from redis_tasks.execution.inline import MAX_WAITS, decode_one, endless, run_here
from redis_tasks.protocol import message
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.tasks import results
from redis_tasks.tasks.signature import show

try:
    import fakeredis

    import_module("lupa")  # without it, fakeredis would only say that it knows no EVALSHA
except ModuleNotFoundError as missing:
    raise ConfigurationError("the test helpers need this package's `testing` extra") from missing

_LEASE = 86_400.0


class WaitingJob(NamedTuple):
    task: str
    args: dict[str, Any]
    queue: str
    id: str
    eta: datetime | None  # None unless it is delayed
    meta: dict[str, Any]


class _FakeTopology(Topology):
    def __init__(self, location: Location, server: fakeredis.FakeServer) -> None:
        super().__init__(location)
        self._server = server

    def connection(self, address: Address, timeout: float) -> Connection:
        return fakeredis.FakeRedisConnection(server=self._server, protocol=2)


class TaskQueue:
    """The jobs that a test has sent."""

    def __init__(self, fake: "_FakeRedis") -> None:
        self._fake = fake

    def __repr__(self) -> str:
        return f"<TaskQueue {[job.task for job in self.jobs]}>"

    @property
    def jobs(self) -> list[WaitingJob]:
        """What waits, for a worker or for its time, in the order in which it was sent."""
        with self._fake.standing_in():
            found = [_describe(job) for each in self._fake.inspectors() for job in each.waiting()]
        return sorted(found, key=lambda job: self._fake.order.get(job.id, math.inf))

    def drain(self, scheduled: bool = False) -> None:
        """Run jobs until none is ready, and raise the first failure.

        With `scheduled`, skip every wait as well, and raise only a failure that isn't retried.
        """
        waits = self._fake.waits = Counter()
        with self._fake.standing_in():  # also after the block, when the real Redis is back
            while True:
                runs = [run for host in self._fake.hosts() if (run := _run_one(host, scheduled))]
                for run in runs:
                    waits[run.job.id] += not (run.failed or run.succeeded)
                    if waits[run.job.id] > MAX_WAITS:
                        raise endless(run)
                if not (runs or (scheduled and self._hasten())):
                    return

    async def adrain(self, scheduled: bool = False) -> None:
        await current().offload(partial(self.drain, scheduled))

    def _hasten(self) -> bool:
        """End the wait that would end first. False if nothing waits."""
        queues = self._fake.inspectors()
        if sum(queue.forget_starts() for queue in queues if not queue.counts().paused):
            return True
        heads = [(head, q) for q in queues for head in islice(q.read(q.scheduled(), size=1), 1)]
        if heads := [(head, queue) for head, queue in heads if head.cursor.score]:
            head, queue = min(heads, key=lambda pair: pair[0].cursor.score)
            queue.hasten(head.id)
        return bool(heads)


class _FakeRedis:
    """The `StandIn`. Like a real Redis, it is shared by all the apps with one prefix."""

    def __init__(self) -> None:
        self.order: dict[str, int] = {}
        self.waits: Counter[str] = Counter()  # how many a job has had, with those that sent it
        self._server = fakeredis.FakeServer()
        self._senders: dict[str, Integration] = {}

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        previous = substitute(self)
        try:
            yield
        finally:
            substitute(previous)

    def broker_for(self, integration: Integration) -> RedisBroker:
        settings = replace(integration.settings, wait_replicas=0)
        return RedisBroker(settings, _FakeTopology(settings.url, self._server))

    def intercept_for(self, integration: Integration) -> Deliver:
        return partial(self._take, integration)

    def hosts(self) -> list[AttemptContext]:
        return [
            AttemptContext(integration, queue, message.random_token())
            for integration in self._senders.values()
            for queue in sorted(integration.broker.known_queues())
        ]

    def inspectors(self) -> list[QueueInspector]:
        return [host.integration.broker.inspector(host.queue) for host in self.hosts()]

    def _take(self, integration: Integration, parcels: Sequence[OutgoingJob]) -> None:
        self._senders[integration.settings.prefix] = integration
        integration.broker.producer.send(parcels)
        sender = current_attempt.get()
        for parcel in parcels:
            self.order.setdefault(parcel.id, len(self.order))
            if sender:
                delayed = bool(parcel.route and (parcel.route.delay or parcel.route.due))
                self.waits[parcel.id] = self.waits[sender.job.id] + delayed


def _describe(stored: StoredJob) -> WaitingJob:
    job, cursor = stored.job, stored.cursor
    eta = datetime.fromtimestamp(job.at / 1000, UTC) if cursor.job_set.timed else None
    args = results.read_args(job.task, job.args)
    return WaitingJob(job.task, args, stored.queue, job.id, eta, show(job.meta))


def _run_one(host: AttemptContext, retrying: bool) -> Attempt | None:
    broker = host.integration.broker
    with closing(broker.client()) as client:
        consumer = Consumer(client, broker.keys(host.queue), host.name, _LEASE, Attempt)
        if not (reply := consumer.exchange(1)).claimed:
            return None
        [run], failure = reply.claimed, None
        run.queue, run.host, run.claimed_at = host.queue, host, reply.now // 1000
        if decode_one(run):
            if notes := transitions.opening_notes([run], consumer.cancellations):
                transitions.take_answer([run], reply := consumer.exchange(0, notes=notes))
            if reply.cancelled:
                run.settlement = transitions.cancelled(run)
            else:
                failure = run_here(run, run.claimed_at)
        if consumer.exchange(0).outgoing:
            broker.producer.forward(host.queue)
        consumer.sweep(lambda runs: None, even_if_leased=True)
    will_be_retried = retrying and run.failed and run.settlement and run.settlement.ops.place
    if failure and not will_be_retried:
        raise failure
    return run


@contextmanager
def capture() -> Iterator[TaskQueue]:
    """Within the block, every job of this process goes to the queue that this yields."""
    with (fake := _FakeRedis()).standing_in():
        yield TaskQueue(fake)
