"""A child process on one queue. It takes the real fetcher one turn at a time, and checks it."""

from unittest import mock

from redis_tasks.broker.consumer import wait_for_job
from redis_tasks.errors import Cancelled
from redis_tasks.execution.outcome import Kind
from redis_tasks.execution.quarantine import Crash
from redis_tasks.protocol.commands import Source
from redis_tasks.tasks import results
from redis_tasks.worker.supervisor.children import ChildExit
from tests.model import stored
from tests.model.wire import SECOND
from tests.support.stepping import SteppedChild

_SLOTS = 100  # more than the machine ever fills
_ENDS = {
    Kind.SUCCEEDED: "succeeded",
    Kind.EXPECTED_FAILURE: "failed",
    Kind.CANCELLED: "cancelled",
    Kind.SUPERSEDED: "superseded",
    Kind.DEAD: "dead",
}


class Worker:
    def __init__(self, app, queue, name, wire, book):
        self.queue, self.name, self._wire, self._book = queue, name, wire, book
        self._client, self._keys = app.broker.client(), app.broker.keys(queue)
        self._store = app.broker.store(queue)
        self._child = SteppedChild(app, [queue], lambda: wire.now / SECOND, name, threads=_SLOTS)
        # The machine, and not the number of free slots, decides how many jobs each turn claims.
        self._to_claim = self._child.fetcher._capacity.to_claim = mock.Mock(return_value=0)
        self._child.fetcher.turn()
        [self._subscription] = self._child.fetcher.subscriptions
        consumer = self._subscription.consumer
        self._real_exchange, consumer.exchange = consumer.exchange, self._checked_exchange
        self._booked, self._failure = set(), None
        self.has_exchanged = False

    @property
    def running(self):
        return self._child.running

    @property
    def unstarted(self):
        """How many jobs wait in the pool."""
        return self._child.pool.todo.qsize()

    def turn(self, want, from_quarantine=False):
        subscription = self._subscription
        for kind in list(subscription.watcher.waits):
            subscription.watcher.end_wait(kind)
        subscription.claim_again()
        subscription._from_quarantine, self._to_claim.return_value = from_quarantine, want
        self._child.fetcher.turn()
        if self._failure:
            raise self._failure
        in_pool = self._child.pool.outstanding
        unsettled = sum(not attempt.settlement for attempt in subscription.consumer.held)
        assert unsettled <= in_pool, "a claimed job is in no pool, and has no settlement"

    def wait(self):
        wait_for_job(self._client, self._keys, self.name, 1)

    def start_next(self):
        if attempt := self._child.start_next():
            cursor = self._store.load(f"state:{attempt.job.id}", "cursor")
            inputs = list(self._store.inputs(attempt.job.id, attempt.control.inputs))
            values = [found and results.read_result(found) for found in inputs]
            self._book.note_start(self.name, attempt.job, cursor, values)

    def requeue_unstarted(self):
        self._child.pool.take_back()

    def checkpoint(self, attempt, cursor):
        if attempt.is_lost and self._wire.now // 1000 - attempt.claimed_at >= 3_600_000:
            return  # Redis has forgotten the sweep, but a lost job saves nothing
        attempt.state = {}
        where = f"state:{attempt.job.id}", "cursor"
        saved = self._store.save(self.name, attempt.claimed_at, *where, cursor)
        assert saved == self._holds(attempt), "a checkpoint is taken from the job's holder alone"
        if saved:
            self._book[attempt.job].cursor = cursor

    def finish(self, attempt, error):
        attempt.result = attempt.job.id
        error = Cancelled if attempt.is_cancelled else error
        self._child.finish(attempt, error and error())

    def child_exit(self, planned):
        """Return what the supervisor would know if this process ended now."""
        running = self._child.table.running()
        return ChildExit(self.name, Crash("died", len(running)), planned, running, 0)

    def _holds(self, attempt):
        held = self._book.queues[self.queue][f"processing:{self.name}"]
        return not attempt.is_lost and attempt.body.decode() in held

    def _book_settlements(self):
        for attempt in self._subscription.consumer.held:
            if attempt.settlement and attempt not in self._booked and self._holds(attempt):
                self._booked.add(attempt)
                entry, route = self._book[attempt.job], attempt.settlement.ops.place
                entry.running = False
                if route:
                    entry.not_before = self._wire.now + (route.delay or 0)
                else:
                    entry.outcome = _ENDS[attempt.outcome.kind]

    def _checked_exchange(self, want, source, piggyback):
        try:
            self._book_settlements()
            asked_at = self._wire.now
            reply = self._real_exchange(want, source, piggyback)
            self.has_exchanged, self._book.heard_from[self.name] = True, asked_at
            in_redis = self._book.queues[self.queue][f"processing:{self.name}"]
            assert [a.body.decode() for a in self._subscription.consumer.held] == list(in_redis)
            if reply.in_sync and source is not Source.QUARANTINE:
                jobs = [stored.decode(attempt.body.decode()) for attempt in reply.claimed]
                self._book.check_claims(self.queue, jobs, want)
        except ConnectionError:
            raise
        except Exception as error:  # the fetcher would only log it, and try again
            self._failure = error
            raise
        return reply
