"""What may happen to two queues, in any order. `book` and `stored` say what must hold."""

import contextlib
import itertools
import random
import sys
from functools import partial
from unittest import mock

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from redis_tasks import Snooze, admin, enqueue_many
from redis_tasks.broker import RedisBroker
from redis_tasks.broker.consumer import Consumer
from redis_tasks.config.cron import Every
from redis_tasks.errors import Requeue
from redis_tasks.execution.attempt import Attempt
from redis_tasks.protocol import detached
from redis_tasks.tasks.scheduler import advance
from redis_tasks.tasks.schedules import Schedule
from tests.model import app
from tests.model.app import HOME, LEASE, QUEUES
from tests.model.wire import SECOND, Died, Mishap
from tests.model.world import World

_HOUR, _BEAT = 3600, 7
_ERRORS = [None, None, None, ValueError, app.Expected, partial(Snooze, 2), Requeue]
_SINGLE_VALUES = {"renewed", "gates:turn"}

seeds = st.integers(0, 2**32)
picks = st.integers(0, 11)
seats = st.sampled_from([0, 1, 0, 1, 2])  # the first two serve HOME
mishaps = st.none() | st.builds(Mishap, st.integers(0, 1), st.booleans(), st.just(False))
accidents = st.none() | st.builds(Mishap, st.integers(0, 4), st.booleans(), st.booleans())
errors = st.sampled_from(_ERRORS)


def _pick(items, pick):
    """A list of one of the items, or an empty one."""
    items = list(items)
    return items and [items[pick % len(items)]]


class Machine(World):
    # Senders

    @initialize(
        calls=st.lists(app.calls, min_size=1, max_size=4), workflow=app.workflows, seed=seeds
    )
    def begin_in_mid_work(self, calls, workflow, seed):
        self.send_workflow(workflow, None)
        for call in calls:
            self.send(call, 2, False, Mishap(0, True, False))
        for seat in range(len(self.workers)):
            self.claim(seat, 2, 0, None)
        self.last_seed = seed

    @rule(call=app.calls, count=st.integers(1, 3), by_outbox=st.booleans(), mishap=mishaps)
    def send(self, call, count, by_outbox, mishap):
        self.app.jobs = []
        enqueue_many([self._prepare(call) for _ in range(count)])
        if by_outbox:
            self.app.jobs = [job.rerouted(once=True) for job in self.app.jobs]
            self.outbox.append(self.app.jobs)
        self._deliver(self.app.jobs, mishap)

    @rule(count=st.integers(1, 2), mishap=mishaps)
    def send_large_jobs(self, count, mishap):
        with mock.patch.object(detached, "LARGE", 0):
            self.send(("plain", {}, 0), count, False, mishap)

    @rule(workflow=app.workflows, command=st.integers(0, 3))
    def die_while_sending_a_workflow(self, workflow, command):
        with contextlib.suppress(Died):
            self.send_workflow(workflow, Mishap(command, True, True))
            return
        self.wire.late.pop()
        for job in self.app.jobs:
            if job.id in self.book.entries:
                self.book.entries[job.id].after = None

    @rule(workflow=app.workflows, mishap=mishaps)
    def send_workflow(self, workflow, mishap):
        shape, mourned = workflow
        self.app.jobs = []
        app.compose([list(map(self._prepare, stage)) for stage in shape], mourned).delay()
        self._deliver(self.app.jobs, mishap)
        ids, earlier = (job.id for job in self.app.jobs), ()
        for stage in shape:
            steps = tuple(itertools.islice(ids, len(stage)))
            for step in steps:
                entry = self.book.entries[step]
                assert step not in self.book.queues[entry.queue]["unconfirmed"]
                entry.after = earlier
            earlier = steps

    @rule(queue=st.sampled_from(QUEUES))
    def send_from_another_language(self, queue):
        body = b'{"task":"foreign","args":{"number":%d}}' % next(self.numbers)
        keys = self.broker.keys(queue)
        self.wire.deliver(keys.base, (b"LPUSH", keys.ready, body))

    @rule(pick=picks)
    def relay_the_outbox_again(self, pick):
        before = self._places()
        for jobs in _pick(self.outbox, pick):
            RedisBroker(self.app.settings).producer.send(jobs)
        assert self._places() == before

    @rule(mishap=mishaps)
    def two_workers_keep_the_schedule(self, mishap):
        schedule = Schedule("beat", self.tasks["plain"].prepare(), Every(_BEAT * SECOND))
        waiting = [e for e in self.book.present() if e.control.unique == "schedule:beat"]
        piled = any(not (entry.claimed or entry.cancelled_before_claim) for entry in waiting)
        with self.wire.suffering(mishap):
            added = self._jobs_added_by(
                lambda: [advance([schedule], pytest.fail) for _ in range(2)]
            )
        assert len(added) <= (not piled)

    # Workers

    @rule(seat=seats, want=st.integers(0, 4), starts=st.integers(0, 4), mishap=mishaps)
    def claim(self, seat, want, starts, mishap):
        worker = self.workers[seat]
        from_quarantine = want == 1 and bool(self.book.queues[worker.queue]["suspect"])
        with self.wire.suffering(mishap):
            worker.turn(want, from_quarantine)
        for _ in range(min(worker.unstarted, 4 - starts)):
            worker.start_next()

    @rule(seat=seats, endings=st.lists(st.tuples(picks, errors), min_size=1), mishap=mishaps)
    def finish_and_claim(self, seat, endings, mishap):
        self.finish(seat, endings)
        self.claim(seat, 3, 0, mishap)

    @rule(seat=seats, endings=st.lists(st.tuples(picks, errors), min_size=1, max_size=2))
    def finish(self, seat, endings):
        for pick, error in endings:
            for attempt in _pick(self.workers[seat].running, pick):
                self.workers[seat].finish(attempt, error)

    @rule(seat=seats)
    def requeue(self, seat):
        self.workers[seat].requeue_unstarted()

    @rule(seat=seats)
    def checkpoint(self, seat):
        for attempt in self.workers[seat].running:
            self.workers[seat].checkpoint(attempt, b"%d" % next(self.numbers))

    @rule(seat=seats, mishap=mishaps)
    def wait_for_a_job(self, seat, mishap):
        if self.workers[seat].has_exchanged:
            with contextlib.suppress(ConnectionError), self.wire.suffering(mishap):
                self.workers[seat].wait()

    @rule(queue=st.sampled_from(QUEUES), accident=accidents)
    def forward(self, queue, accident):
        with contextlib.suppress(Died), self.wire.suffering(accident):
            RedisBroker(self.app.settings).producer.forward(queue)

    # Faults

    @rule(seat=seats, supervised=st.booleans(), planned=st.booleans(), accident=accidents)
    def crash(self, seat, supervised, planned, accident):
        worker = self.workers[seat]
        self.workers[seat] = self._new_worker(worker.queue)
        if supervised:
            self.book.heard_from.pop(worker.name, None)
            self._sweep(worker.queue, worker.name, worker.child_exit(planned), accident)

    @rule(seat=seats, accident=accidents)
    def freeze_for_longer_than_the_lease(self, seat, accident):
        others = [worker for worker in self.workers if worker is not self.workers[seat]]
        for _ in range(4):
            self.wire.now += 3 * SECOND
            self._keep(self.workers[seat].queue, others, accident)
        if accident is None:  # it wakes, learns what it has lost, and may get that again
            for _ in range(2):
                self.claim(seat, 4, 0, None)
                self.checkpoint(seat)

    @rule(seat=seats)
    def sweep_on_stale_news(self, seat):
        self._sweep(self.workers[seat].queue, self.workers[seat].name, None, None)

    @rule(seat=seats, times=st.integers(2, 5))
    def crash_again_and_again(self, seat, times):
        for _ in range(times):
            self.claim(seat, 1, 0, Mishap(times % 2, times > 3, False))
            self.crash(seat, True, False, None)

    @rule(seconds=st.sampled_from([1, 3]), accident=accidents)
    def keep_the_leases(self, seconds, accident):
        self.wire.now += seconds * SECOND
        for queue in QUEUES:
            self._keep(queue, self.workers, accident)

    @rule(seconds=st.sampled_from([LEASE + 1, app.WINDOW + 1, 2 * _HOUR]))
    def redis_is_away(self, seconds):
        self.wire.now += seconds * SECOND
        if seconds > _HOUR:  # no packet or forwarder is that late
            self.wire.late.clear()
        for queue in QUEUES:
            assert self._renew(queue, []).expired == []

    @rule(pick=picks)
    def a_command_arrives_late(self, pick):
        for late in _pick(self.wire.late, pick):
            added = self._jobs_added_by(self.wire.deliver, *late)
            assert all(
                entry.control.is_failure_callback for entry in added
            )  # from a forwarder that died

    # Operators

    @rule(pick=st.integers(0, 40))
    def cancel(self, pick):
        for entry in _pick((e for e in self.book.entries.values() if e.job.id), pick):
            waiting = entry.place not in (None, "dead") and not entry.holder
            repeated = entry.job.id in self.book.queues[entry.queue]["cancelled"]
            # `admin` doesn't see the inbox of a consumer that has left, but marks the id even so.
            may_refuse = repeated or entry.place in (None, "dead") or "inbox" in entry.place
            cancel = admin.cancel if pick % 2 else self.broker.cancel
            assert cancel(entry.job.id) or may_refuse
            entry.cancelled_before_claim |= waiting
            entry.was_cancelled = True

    @rule(pick=picks, retry=st.booleans())
    def retry_or_delete(self, pick, retry):
        for entry in _pick(self._dead(), pick):
            self.book.deleting = None if retry else entry.job.id
            assert (admin.retry if retry else admin.delete)(entry.job.id, queue=entry.queue) == 1
            assert bool(entry.place) == retry and entry.place != "dead"
            entry.not_before = 0

    @rule(paused=st.sampled_from([False, False, True]))
    def pause(self, paused):
        (admin.pause if paused else admin.resume)(HOME)

    @rule(seed=seeds)
    def many_things_happen(self, seed):
        """Hypothesis varies one story at a time. This mixes evenly, to reach the deep states."""
        rng = random.Random(seed)
        for _ in range(40):
            seat, pick, coin = rng.randrange(3), rng.randrange(99), rng.random() < 0.5
            mishap = rng.choice([None, None, Mishap(rng.randrange(2), coin, False)])
            accident = Mishap(rng.randrange(4), rng.random() < 0.7, True)
            endings = [(pick, rng.choice(_ERRORS)) for _ in range(3)]
            events = {
                partial(self.finish_and_claim, seat, endings, mishap): 8,
                partial(self.claim, seat, rng.randint(1, 4), pick % 3, mishap): 4,
                partial(self.checkpoint, seat): 3,
                partial(self.forward, rng.choice(QUEUES), accident): 3,
                partial(self.a_command_arrives_late, pick): 3,
                partial(self.cancel, pick): 2,
                partial(self.retry_or_delete, pick, coin): 2,
                partial(self.sweep_on_stale_news, seat): 1,
                partial(self.wait_for_a_job, seat, mishap): 1,
                partial(self.two_workers_keep_the_schedule, Mishap(1, coin, False)): 2,
                partial(self.crash, seat, coin, pick % 2, accident): 1,
                partial(self.freeze_for_longer_than_the_lease, seat, accident if coin else None): 1,
                partial(self.keep_the_leases, 3, accident): 1,
            }
            rng.choices([*events], [*events.values()])[0]()

    # The end

    def teardown(self):
        if sys.exception() is None:
            self.many_things_happen(self.last_seed)
            self._drain()
            self.book.check_failures_were_reported(self.tasks)
            self._check_the_history()
            self._check_nothing_is_left()

    def _drain(self):
        """Without further faults, every job comes to an end."""
        self.pause(False)
        self.wire.late.clear()
        self._forward_all()
        retry, idle_rounds = len(self.book.entries) % 2 == 0, 0
        while before := self._places():
            while dead := self._dead():
                self.retry_or_delete(0, retry and len(dead[0].ends) < 2)
            for seat, worker in enumerate(self.workers):
                for attempt in list(worker.running):
                    worker.finish(attempt, None)
                self.claim(seat, 1 if self.book.queues[worker.queue]["suspect"] else 20, 0, None)
            self._forward_all()
            idle_rounds = idle_rounds + 1 if self._places() == before else 0
            assert idle_rounds < 5, f"jobs are stranded: {before}"
            if idle_rounds:  # the steps of a half-sent workflow are cancelled after a day
                self.redis_is_away(25 * _HOUR if idle_rounds == 3 else app.WINDOW + 1)
            if idle_rounds > 1:
                self._outlast_the_dead()

    def _check_the_history(self):
        """Each job has one record, which tells how it really ended."""
        ends = {e.job.id: e.ends[-1].replace("dead", "deleted") for e in self.book.entries.values()}
        records = [(job.id, job.state) for queue in QUEUES for job in admin.jobs(queue=queue)]
        assert sorted(records) == sorted(ends.items())

    def _forward_all(self):
        while waiting := [queue for queue in QUEUES if self.book.queues[queue]["outgoing"]]:
            self.forward(waiting[0], None)

    def _outlast_the_dead(self):
        for _ in range(5):  # the first may end an outage, and so extend every lease
            self.keep_the_leases(3, None)

    def _check_nothing_is_left(self):
        self.workers = []
        self._outlast_the_dead()
        for queue in QUEUES:
            Consumer(self.client, self.broker.keys(queue), "last", LEASE, Attempt).exchange(1)
            self.book.heard_from.clear()
            self._sweep(queue, "last", self._new_worker(queue).child_exit(True), None)
        self.redis_is_away(31 * 24 * _HOUR)
        for state in self.book.queues.values():
            assert state.keys.keys() - state.expiring <= _SINGLE_VALUES
