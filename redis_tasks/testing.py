"""For the tests of an app: jobs wait in a fake Redis until the test runs them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from redis.connection import Connection

from redis_tasks import envelope, outcomes, verdicts
from redis_tasks.broker import Broker
from redis_tasks.broker.consumer import Consumer
from redis_tasks.broker.messages import Parcel
from redis_tasks.broker.topology import Topology
from redis_tasks.errors import ConfigurationError, JobFailed
from redis_tasks.inline import MOST_SNOOZES, run_here
from redis_tasks.integration import Deliver, Integration, substitute
from redis_tasks.run import Host, Run
from redis_tasks.url import Address, Location

try:
    import fakeredis
except ModuleNotFoundError as missing:
    raise ConfigurationError("the test helpers need this package's `testing` extra") from missing

_LEASE = 86_400.0


class WaitingJob(NamedTuple):
    task: str
    args: dict[str, Any]
    queue: str
    id: str


class _FakeTopology(Topology):
    def __init__(self, location: Location, server: fakeredis.FakeServer) -> None:
        super().__init__(location)
        self._server = server

    def connection(self, address: Address, timeout: float) -> Connection:
        return fakeredis.FakeRedisConnection(server=self._server, protocol=2)


class TaskQueue:
    def __init__(self) -> None:
        self._server = fakeredis.FakeServer()
        self._senders: dict[Integration, None] = {}

    @property
    def jobs(self) -> list[WaitingJob]:
        """What waits, for a worker or for its time."""
        found = []
        for host in self._hosts():
            for stored in host.integration.broker.inventory(host.queue).waiting():
                job = stored.job
                args = outcomes.read_args(job.task, job.args)
                found.append((job.at, WaitingJob(job.task, args, host.queue, job.id)))
        return [job for _, job in sorted(found, key=lambda pair: pair[0] or float("inf"))]

    def drain(self, scheduled: bool = False) -> None:
        """Run jobs until none is ready, and raise the first failure."""
        snoozes: Counter[str] = Counter()
        while True:
            runs = [run for host in self._hosts() if (run := _run_one(host, scheduled))]
            snoozes.update(run.job.id for run in runs if not run.failed)
            if stuck := next((run for run in runs if snoozes[run.job.id] > MOST_SNOOZES), None):
                raise JobFailed("Snooze", f"{stuck.job.task} snoozed {MOST_SNOOZES} times")
            if not (runs or (scheduled and self._hasten())):
                return

    def broker_for(self, integration: Integration) -> Broker:
        settings = replace(integration.settings, wait_replicas=0)
        return Broker(settings, _FakeTopology(settings.url, self._server))

    def intercept_for(self, integration: Integration) -> Deliver:
        return partial(self._take, integration)

    def _take(self, integration: Integration, parcels: Sequence[Parcel]) -> None:
        self._senders[integration] = None
        integration.broker.producer.send(parcels)

    def _hosts(self) -> list[Host]:
        latest = {sender.settings.prefix: sender for sender in self._senders}
        return [
            Host(integration, queue, "test")
            for integration in latest.values()
            for queue in sorted(integration.broker.known_queues())
        ]

    def _hasten(self) -> bool:
        """Make the job that is due soonest due now."""
        inventories = [host.integration.broker.inventory(host.queue) for host in self._hosts()]
        heads = [(next(i.read(i.scheduled()), None), i) for i in inventories]
        timed = [(head.place.score, head.id, inventory) for head, inventory in heads if head]
        if timed:
            _, job_id, inventory = min(timed, key=lambda entry: entry[0])
            inventory.hasten(job_id)
        return bool(timed)


def _run_one(host: Host, retrying: bool) -> Run | None:
    broker = host.integration.broker
    host.name = envelope.random_token()
    with closing(broker.link()) as link:
        consumer = Consumer(link, broker.keys(host.queue), host.name, _LEASE, Run)
        if not (reply := consumer.exchange(1)).claimed:
            return None
        [run], failure = reply.claimed, None
        run.queue, run.host, run.claimed_at = host.queue, host, reply.now // 1000
        if verdicts.recognize(run):
            notes = verdicts.opening_notes([run], reply.cancelling)
            if notes and consumer.exchange(0, notes=notes).cancelled:
                run.verdict = verdicts.cancelled(run)
            else:
                failure = run_here(run, run.claimed_at)
        if consumer.exchange(0).outgoing:
            broker.producer.forward(host.queue)
        consumer.sweep(lambda runs: None, even_if_leased=True)
    will_be_retried = retrying and run.failed and run.verdict and run.verdict.step.place
    if failure and not will_be_retried:
        raise failure
    return run


@contextmanager
def capture() -> Iterator[TaskQueue]:
    """Within the block, every job of this process goes to the queue that this yields."""
    previous = substitute(task_queue := TaskQueue())
    try:
        yield task_queue
    finally:
        substitute(previous)
