"""Helpers for the tests of an app: jobs wait in a fake Redis until the test runs them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, NoReturn

from redis_tasks.app.application import App, current_app, set_transport_factory
from redis_tasks.broker import RedisBroker
from redis_tasks.broker.connection.fake import FakeServer, FakeTopology
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.broker.job_sets import StoredJob
from redis_tasks.execution.admission import apply_start_reply, start_notices
from redis_tasks.execution.attempt import Attempt, AttemptContext, current_attempt
from redis_tasks.execution.history import consumer_for
from redis_tasks.execution.inline import MAX_WAITS, decode_inline, endless, run_inline
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.message import random_token
from redis_tasks.protocol.transport import MergedIds, Transport
from redis_tasks.tasks.results import read_args
from redis_tasks.tasks.signature import show

_LEASE = 86_400.0


class WaitingJob(NamedTuple):
    task: str
    args: dict[str, Any]
    queue: str
    id: str
    eta: datetime | None  # None unless the job is delayed
    meta: dict[str, Any]


class TaskQueue:
    """The jobs that a test has sent."""

    def __init__(self, fake: "_FakeRedis") -> None:
        self._fake = fake

    def __repr__(self) -> str:
        return f"<TaskQueue {[job.task for job in self.jobs]}>"

    @property
    def jobs(self) -> list[WaitingJob]:
        """The jobs that wait for a worker or for their time, in the order of sending."""
        with self._fake.installed():
            found = [_describe(job) for each in self._fake.inspectors() for job in each.waiting()]
        return sorted(found, key=lambda job: self._fake.order.get(job.id, math.inf))

    def drain(self, scheduled: bool = False) -> None:
        """Run jobs until none is ready, and raise the first failure.

        With `scheduled`, also skip every wait, and raise only a failure that won't be retried.
        """
        waits = self._fake.waits = Counter()
        with self._fake.installed():  # a test may call this after its `capture()` block has ended
            while True:
                ran = [a for queue in self._fake.queues() for a in _run_next(*queue, scheduled)]
                for attempt in ran:
                    waits[attempt.job.id] += _is_waiting(attempt.outcome)
                    if waits[attempt.job.id] > MAX_WAITS:
                        raise endless(attempt)
                if not (ran or self._hurry_batches() or (scheduled and self._skip_next_wait())):
                    return

    async def adrain(self, scheduled: bool = False) -> None:
        """Like `drain`, for an `async def` test."""
        await current_app().framework.offload(partial(self.drain, scheduled))

    def _hurry_batches(self) -> bool:
        """Stop batches from waiting for more jobs. Return False if none was waiting."""
        return sum(queue.hurry_batches() for queue in self._fake.inspectors()) > 0

    def _skip_next_wait(self) -> bool:
        """End the wait that would end first. Return False if no job is waiting."""
        queues = self._fake.inspectors()
        if sum(queue.reset_rate_limits() for queue in queues if not queue.is_paused()):
            return True
        heads = [(head, q) for q in queues for head in islice(q.read(q.scheduled(), size=1), 1)]
        if heads := [(head, queue) for head, queue in heads if head.cursor.score]:
            head, queue = min(heads, key=lambda pair: pair[0].cursor.score)
            queue.make_due(head.id)
        return bool(heads)


class _FakeRedis:
    """One in-memory server. As with a real one, all the apps with one prefix share their queues."""

    def __init__(self) -> None:
        self.order: dict[str, int] = {}  # each job's position among the sends
        self.waits: Counter[str] = Counter()  # a job's delays, and those of the jobs that led to it
        self._server = FakeServer()
        self._senders: dict[str, App] = {}  # by prefix

    @contextmanager
    def installed(self) -> Iterator[None]:
        previous = set_transport_factory(self._connect)
        try:
            yield
        finally:
            set_transport_factory(previous)

    def queues(self) -> list[tuple[App, str]]:
        apps = self._senders.values()
        return [(app, queue) for app in apps for queue in sorted(app.broker.known_queues())]

    def inspectors(self) -> list[QueueInspector]:
        return [app.broker.inspector(queue) for app, queue in self.queues()]

    def _connect(self, app: App) -> tuple[RedisBroker, Transport]:
        settings = replace(app.settings, wait_replicas=0)
        broker = RedisBroker(settings, FakeTopology(settings.url, self._server))
        return broker, FakeTransport(broker, partial(self._note_sent, app))

    def _note_sent(self, app: App, jobs: Sequence[OutgoingJob], merged: MergedIds) -> None:
        self._senders[app.settings.prefix] = app
        sender = current_attempt.get()
        for job in jobs:
            job_id = merged.get(job.id, job.id)
            self.order.setdefault(job_id, len(self.order))
            if sender:
                delayed = bool(job.route and (job.route.delay or job.route.due))
                self.waits[job_id] = self.waits[sender.job.id] + delayed


class FakeTransport:
    """Sends to a broker on the fake Redis, where nothing runs until the test calls `drain`."""

    runs_jobs = False

    def __init__(
        self, broker: RedisBroker, on_sent: Callable[[Sequence[OutgoingJob], MergedIds], None]
    ) -> None:
        self._broker, self._on_sent = broker, on_sent
        self.expire_markers, self.cancel, self.store = (
            broker.expire_markers,
            broker.cancel,
            broker.store,
        )

    def send(self, jobs: Sequence[OutgoingJob]) -> MergedIds:
        merged = self._broker.send(jobs)
        self._on_sent(jobs, merged)
        return merged

    def watch(self, job_id: str, ended: Callable[[], object]) -> NoReturn:
        raise TimeoutError(f"job {job_id} hasn't run, and in a test only drain() runs it")


def _is_waiting(outcome: Outcome | None) -> bool:
    """Return whether the job will run again without having spent an attempt."""
    return outcome is not None and not outcome.is_final and outcome.kind is not Kind.RETRY


def _describe(stored: StoredJob) -> WaitingJob:
    job = stored.job
    eta = datetime.fromtimestamp(job.at / 1000, UTC) if stored.cursor.job_set.timed else None
    return WaitingJob(
        job.task, read_args(job.task, job.args), stored.queue, job.id, eta, show(job.meta)
    )


def _run_next(app: App, queue: str, skips_waits: bool) -> list[Attempt]:
    """Claim, run and settle the queue's next job or batch, if it has one. Raise its failure."""
    broker, context = app.broker, AttemptContext(app, queue, random_token())
    with closing(broker.client()) as client:
        consumer = consumer_for(context, client, _LEASE)
        if not (reply := consumer.exchange(1)).claimed:
            return []
        now = reply.now // 1000
        runnable = [each for job in reply.claimed for each in decode_inline(job, context, now)]
        if notices := start_notices(runnable, consumer.cancellations):
            runnable = apply_start_reply(runnable, consumer.exchange(0, piggyback=notices))
        failures = run_inline(*runnable)
        if consumer.exchange(0).outgoing:
            broker.producer.forward(queue)
        consumer.sweep(lambda attempts: None, even_if_leased=True)
    for attempt, failure in failures:
        if not (skips_waits and attempt.outcome and attempt.outcome.kind is Kind.RETRY):
            raise failure
    return reply.claimed


@contextmanager
def capture() -> Iterator[TaskQueue]:
    """Within the block, send every job of this process to the queue that is yielded."""
    with (fake := _FakeRedis()).installed():
        yield TaskQueue(fake)
