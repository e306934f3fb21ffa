"""The fetcher, one turn at a time, against a real Redis. No task's code runs."""

from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import pytest

from redis_tasks import Cancelled, task
from redis_tasks.broker import leases
from redis_tasks.broker.consumer import Consumer, wait_for_job
from redis_tasks.execution import admission
from redis_tasks.execution.attempt import Attempt, AttemptContext, Revocation
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.execution.transitions import requeue, settle_as
from redis_tasks.protocol.message import AttemptHistory
from redis_tasks.worker.child.governor import MAX_WAIT, WINDOW, Governor
from redis_tasks.worker.child.pool import HOLD_LIMIT
from redis_tasks.worker.child.subscription import State
from tests.support.job_states import counts_of
from tests.support.stepping import SteppedChild
from tests.support.waiting import wait_until

LEASE = 10


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


class Child(SteppedChild):
    def turn(self):
        return self.fetcher.turn()

    def subscription(self, queue="default"):
        return next(each for each in self.fetcher.subscriptions if each.queue == queue)

    @property
    def state(self):
        return self.subscription().state

    @property
    def watcher(self):
        return self.subscription().watcher

    def start_all(self):
        return [self.start_next() for _ in range(self.pool.todo.qsize())]

    def run_one(self):
        """Take a turn, run the job that it has claimed, and return that job."""
        self.turn()
        [attempt] = self.start_all()
        self.finish(attempt)
        return attempt


@pytest.fixture
def app(connect, redis_server):
    return connect(redis_server.url, lease=LEASE)


@pytest.fixture
def send(app):
    """`send(count, **options)` sends that many jobs, and returns their ids."""
    work = task(lambda: None, name="work")
    return lambda count, **options: [work.using(**options).delay().id for _ in range(count)]


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def new_child(app, clock):
    return lambda queues=("default",), **options: Child(app, queues, clock, **options)


@pytest.fixture
def queue(app):
    """What Redis holds for the default queue."""
    inspector = app.broker.inspector("default")
    return SimpleNamespace(
        waiting=lambda: [job.id for job in inspector.waiting()],
        held=lambda: [job.id for each in inspector.running() for job in inspector.read(each)],
        counts=lambda: counts_of(inspector),
        cancel=inspector.cancel,
        set_paused=inspector.set_paused,
    )


def ids(attempts):
    return [attempt.job.id for attempt in attempts]


def consumer_of(app, name):
    return Consumer(app.broker.client(), app.broker.keys("default"), name, LEASE, Attempt)


def sweep(app, name):
    """Take a child's jobs back, as another worker does when the child's lease has run out."""
    context = AttemptContext(app, "default", name)

    def hand_back(orphans):
        requeue(admission.decode_and_resolve(orphans, context, 0))

    consumer_of(app, name).sweep(hand_back, even_if_leased=True)


def quarantine(app, group_sizes):
    """Move one waiting job to quarantine for each of these group sizes."""
    consumer, context = consumer_of(app, "crashed"), AttemptContext(app, "default", "crashed")
    claimed = admission.decode_and_resolve(consumer.exchange(len(group_sizes)).claimed, context, 0)
    for attempt, size in zip(claimed, group_sizes, strict=True):
        history = AttemptHistory(crashes=2, group_size=size)
        settle_as(attempt, Outcome(Kind.REQUEUED, history=history))
    consumer.exchange(0)


def redis_is_away():
    return mock.patch.object(Consumer, "exchange", side_effect=ConnectionError("away"))


def counting_exchanges():
    return mock.patch.object(Consumer, "exchange", autospec=True, side_effect=Consumer.exchange)


# Claiming and acknowledging


def test_it_claims_only_as_many_jobs_as_it_has_free_slots(new_child, send, queue):
    jobs, child = send(5), new_child(threads=3)
    child.turn()
    assert ids(child.start_all()) == jobs[:3]
    assert child.turn() > 0
    assert queue.waiting() == jobs[3:]


def test_one_exchange_acknowledges_a_job_and_fills_its_slot(new_child, send, queue):
    jobs, child = send(4), new_child(threads=2)
    child.turn()
    child.finish(child.start_all()[0])
    with counting_exchanges() as exchange:
        child.turn()
    assert exchange.call_count == 1
    assert sorted(queue.held()) == sorted(jobs[1:3])
    assert queue.waiting() == jobs[3:]


def test_a_thread_is_released_only_once_redis_has_its_acknowledgement(new_child, send, queue):
    jobs, child = send(1), new_child(threads=1)
    attempt = child.run_one()
    attempt.on_settled = released = mock.Mock()
    with redis_is_away():
        child.turn()
    assert (released.call_count, child.table.unacknowledged, queue.held()) == (0, 1, jobs)
    child.watcher.end_wait("redis")
    child.turn()
    assert (released.call_count, child.table.unacknowledged, queue.held()) == (1, 0, [])


def test_a_failed_job_is_scheduled_for_its_retry(new_child, send, queue):
    send(1, retries=1)
    child = new_child()
    child.turn()
    child.finish(child.start_next(), ValueError("no"))
    child.turn()
    counts = queue.counts()
    assert (counts.scheduled, counts.running, counts.dead) == (1, 0, 0)


def test_an_unreadable_job_is_dead_and_the_next_gets_its_slot(
    app, redis_server, new_child, send, queue
):
    redis_server.client.lpush(app.broker.keys("default").ready, b"not a job")
    jobs, child = send(1), new_child(threads=1)
    assert child.turn() == 0
    child.turn()
    assert ids(child.start_all()) == jobs
    assert queue.counts().dead == 1


# The states of a subscription


def test_a_queue_with_more_jobs_stays_ready(new_child, send):
    send(3)
    child = new_child(threads=1)
    child.turn()
    assert (child.state, child.watcher.waits) == (State.READY, {})


def test_an_empty_queue_is_left_to_its_watcher(new_child, send, clock):
    child = new_child()
    child.turn()
    assert (child.state, list(child.watcher.waits)) == (State.WAITING, ["job"])
    jobs = send(1)
    clock.now += 60
    with counting_exchanges() as exchange:
        assert child.turn() > 0
    exchange.assert_not_called()
    child.watcher.end_wait("job")
    assert child.state is State.READY
    child.turn()
    assert ids(child.start_all()) == jobs
    assert (child.state, list(child.watcher.waits)) == (State.WAITING, ["job"])


def test_a_job_that_the_watcher_took_goes_back_if_there_is_no_room(app, new_child, send, queue):
    child = new_child(threads=2)
    send(1)
    child.turn()
    send(1)
    child.subscription().claim_again()
    child.turn()
    assert len(child.start_all()) == 2
    jobs = send(1)
    assert wait_for_job(app.broker.client(), app.broker.keys("default"), "child", 1)
    child.watcher.end_wait("job")
    child.turn()
    assert queue.waiting() == jobs


def test_a_waiting_queue_makes_an_exchange_when_a_delayed_job_is_due(new_child, send, clock):
    send(1, countdown=30)
    child = new_child()
    child.turn()
    with counting_exchanges() as exchange:
        clock.now += 20
        child.turn()
        assert exchange.call_count == 0
        clock.now += 11
        child.turn()
        assert exchange.call_count == 1


def test_a_paused_queue_is_polled_until_it_is_resumed(new_child, send, queue, clock):
    jobs, child = send(1), new_child()
    queue.set_paused(True)
    for _ in range(2):
        child.turn()
        assert (child.state, child.watcher.waits, queue.waiting()) == (State.PAUSED, {}, jobs)
        clock.now += 1
    child.turn()
    queue.set_paused(False)
    child.turn()
    assert child.state is State.PAUSED
    clock.now += 1
    child.turn()
    assert ids(child.start_all()) == jobs
    assert child.state is State.WAITING


def test_an_acknowledgement_notices_a_pause_and_its_end(new_child, send, queue):
    send(2)
    child = new_child()
    child.turn()
    first, second = child.start_all()
    assert child.state is State.WAITING
    queue.set_paused(True)
    child.finish(first)
    child.turn()
    assert child.state is State.PAUSED
    queue.set_paused(False)
    child.finish(second)
    assert child.turn() == 0
    assert child.state is State.READY
    child.turn()  # the watcher would refuse a second wait beside its first
    assert child.state is State.WAITING


def test_a_wait_that_ends_during_a_pause_claims_nothing(new_child, send, queue):
    send(1)
    child = new_child()
    child.run_one()
    queue.set_paused(True)
    jobs = send(1)
    child.turn()
    assert (child.state, queue.held()) == (State.PAUSED, [])
    child.watcher.end_wait("job")
    child.turn()
    assert (child.state, queue.waiting()) == (State.PAUSED, jobs)


@pytest.mark.parametrize("state", [State.READY, State.WAITING, State.PAUSED])
def test_a_failed_exchange_disconnects_until_redis_answers(new_child, send, queue, clock, state):
    send(2 if state is State.READY else 1)
    child = new_child(threads=1 if state is State.READY else 2)
    child.turn()
    child.start_all()
    queue.set_paused(state is State.PAUSED)
    clock.now += 0.5
    child.turn()
    assert child.state is state
    child.finish(*child.running)
    with redis_is_away() as exchange:
        for _ in range(3):
            assert child.turn() > 0
            clock.now += 60
    assert exchange.call_count == 1
    assert child.state is State.DISCONNECTED
    assert child.subscription().failing
    child.watcher.end_wait("redis")
    assert child.state is State.READY
    child.turn()
    assert child.table.unacknowledged == 0
    assert not child.subscription().failing


def test_the_end_of_a_wait_does_not_reconnect(new_child, send):
    send(1)
    child = new_child()
    child.run_one()
    with redis_is_away():
        child.turn()
    child.watcher.end_wait("job")
    assert child.state is State.DISCONNECTED


def test_it_carries_on_after_redis_has_restarted(redis_server, new_child, send, queue):
    jobs, child = send(2), new_child(threads=1)
    child.run_one()
    redis_server.stop()
    child.turn()
    assert child.state is State.DISCONNECTED
    redis_server.start()
    child.watcher.end_wait("redis")
    child.turn()
    assert ids(child.start_all()) == queue.held() == jobs[1:]


def test_jobs_whose_reply_was_lost_are_adopted_once(new_child, send, queue):
    jobs, child, real = send(2), new_child(), Consumer.exchange

    def lose_reply(consumer, *arguments):
        before = vars(consumer).copy()
        real(consumer, *arguments)
        vars(consumer).update(before)
        raise ConnectionError("the reply was lost")

    with mock.patch.object(Consumer, "exchange", lose_reply):
        child.turn()
    assert (child.start_all(), queue.waiting()) == ([], [])
    child.watcher.end_wait("redis")
    child.turn()
    child.turn()
    assert ids(child.start_all()) == jobs


# Several queues


def test_queues_take_turns_at_a_single_slot(new_child, send):
    for name in "abc":
        send(2, queue=name)
    child = new_child("abc", threads=1)
    assert [child.run_one().queue for _ in range(6)] == list("abcabc")


def test_queues_share_the_free_slots(new_child, send):
    for name in "ab":
        send(4, queue=name)
    child = new_child("ab", threads=4)
    child.turn()
    assert [attempt.queue for attempt in child.start_all()] == list("aabb")


def test_strict_order_empties_the_first_queue_first(new_child, send):
    for name in "ba":
        send(2, queue=name)
    child = new_child("ab", threads=1, strict=True)
    assert [child.run_one().queue for _ in range(3)] == list("aab")
    send(1, queue="a")
    child.subscription("a").watcher.end_wait("job")
    assert [child.run_one().queue for _ in range(2)] == list("ab")


def test_a_disconnected_queue_does_not_hold_up_the_next(app, redis_server, new_child, send):
    redis_server.client.set(app.broker.keys("a").ready, "the wrong type")
    jobs, child = send(1, queue="b"), new_child("ab", strict=True)
    child.turn()
    assert child.subscription("a").state is State.DISCONNECTED
    assert ids(child.start_all()) == jobs


def test_a_new_queue_is_served_from_the_next_turn(new_child, send):
    jobs, child = send(1, queue="late"), new_child()
    child.turn()
    child.fetcher.serve(["late"])
    child.turn()
    assert ids(child.start_all()) == jobs


# Jobs that go back


def test_one_job_that_waits_for_a_resting_thread_is_noticed(new_child, send, clock):
    child = new_child()
    governor = child.pool.governor = Governor(cpu_time=clock)  # the process is always busy
    governor.update(clock.now, 0, any_quick=False, longest_wait=0)
    send(1)
    child.turn()
    clock.now += 2 * WINDOW
    child.finish(child.start_next(), seconds=0.00001)
    send(1)
    child.watcher.end_wait("job")
    assert 0 < child.turn() < MAX_WAIT
    assert governor.solo and child.pool.outstanding == 1
    clock.now += 2 * MAX_WAIT
    child.turn()
    assert not governor.solo


def test_a_stale_prefetch_goes_back_in_order(new_child, send, queue, clock):
    jobs, child = send(6), new_child(threads=1)
    child.turn()
    child.finish(child.start_next(), seconds=0.00001)  # a quick job makes it prefetch
    child.turn()
    assert child.start_next().job.id == jobs[1]
    clock.now += HOLD_LIMIT / 2
    assert child.turn() < HOLD_LIMIT
    assert queue.waiting() == []
    clock.now += HOLD_LIMIT
    child.turn()
    child.turn()
    assert (queue.held(), queue.waiting()) == ([jobs[1]], jobs[2:])


def test_a_job_past_its_start_by_is_claimed_again_before_it_starts(new_child, send, clock):
    jobs, child = send(1), new_child()
    child.turn()
    clock.now += LEASE / 2 + 0.1
    assert child.start_next() is None
    child.turn()
    child.watcher.end_wait("job")
    child.turn()
    [attempt] = child.start_all()
    assert (attempt.job.id, attempt.history.attempt) == (jobs[0], 1)


def test_a_stop_hands_back_unstarted_jobs_and_waits_for_the_rest(new_child, send, queue):
    jobs, child = send(4), new_child(threads=3)
    child.turn()
    running = child.start_next()
    child.fetcher.stop()
    assert child.start_next() is None
    child.turn()
    assert (queue.held(), sorted(queue.waiting())) == (jobs[:1], sorted(jobs[1:]))
    assert not child.fetcher.is_done()
    child.finish(running)
    assert child.turn() == 0
    assert child.fetcher.is_done()
    assert (queue.held(), len(queue.waiting())) == ([], 3)


def test_a_stopped_fetcher_is_not_done_while_redis_is_away(new_child, send):
    send(1)
    child = new_child()
    child.run_one()
    child.fetcher.stop()
    with redis_is_away():
        child.turn()
    assert not child.fetcher.is_done()
    child.watcher.end_wait("redis")
    child.turn()
    assert child.fetcher.is_done()


# --max-jobs


def test_it_claims_no_more_than_max_jobs(new_child, send, queue):
    jobs, child = send(5), new_child(threads=2, max_jobs=3)
    for _ in range(3):
        child.turn()
        for attempt in child.start_all():
            child.finish(attempt)
    assert (queue.held(), queue.waiting()) == ([], jobs[3:])
    assert (child.retire_checks[0], child.retire_checks[-1]) == (2, 3)


def test_a_job_that_went_back_does_not_count_towards_max_jobs(new_child, send, clock):
    jobs, child = send(2), new_child(max_jobs=1)
    child.turn()
    clock.now += LEASE
    assert child.start_next() is None
    child.turn()
    assert ids(child.start_all()) == jobs[:1]


def test_a_long_last_job_does_not_delay_the_replacement(new_child, send):
    send(2)
    child = new_child(max_jobs=2)
    child.turn()
    first, _ = child.start_all()
    child.turn()
    assert child.retire_checks == []
    child.finish(first)
    child.turn()
    assert child.retire_checks[-1] == 2


# Jobs that are taken away


def test_after_a_lost_lease_it_neither_starts_nor_settles_its_jobs(
    app, new_child, send, queue, clock
):
    jobs, child = send(2), new_child(threads=2)
    child.turn()
    running = child.start_next()
    sweep(app, "child")
    other = new_child(name="other")
    other.turn()
    clock.now += 1
    child.turn()
    assert running.is_lost
    assert child.start_next() is None
    running.on_settled = released = mock.Mock()
    child.finish(running)
    child.turn()
    assert (released.call_count, child.table.unacknowledged) == (1, 0)
    assert sorted(queue.held()) == sorted(ids(other.start_all())) == sorted(jobs)
    assert (child.pool.free, queue.waiting()) == (2, [])


def test_a_running_job_learns_that_it_is_cancelled(new_child, send, queue, clock):
    jobs, child = send(2), new_child()
    child.turn()
    cancelled, spared = child.start_all()
    queue.cancel(jobs[0])
    clock.now += 0.25
    wait_until(lambda: child.turn() > 0, "the fetcher to have nothing more to ask")
    assert (cancelled.revoked, spared.revoked) == (Revocation.CANCELLED, None)
    child.finish(cancelled, Cancelled())
    child.turn()
    assert (queue.held(), queue.waiting(), queue.counts().dead) == (jobs[1:], [], 0)


def test_a_job_that_was_cancelled_in_its_queue_never_starts(new_child, send, queue):
    jobs, child = send(2), new_child()
    queue.cancel(jobs[0])
    child.turn()
    child.turn()
    assert ids(child.start_all()) == queue.held() == jobs[1:]
    assert queue.counts().ready == 0


def test_an_old_cancellation_outlasts_a_renewal_between_claim_and_start(
    app, new_child, send, queue, redis_server
):
    [job], child, real = send(1), new_child(), Consumer.exchange
    keys, client, kept = app.broker.keys("default"), redis_server.client, []
    client.zadd(keys("cancelled"), {job: 1, "default.ended": 2})  # both date from 1970

    def renew_after(consumer, *arguments):
        reply = real(consumer, *arguments)
        if reply.claimed:
            with closing(app.broker.client()) as own:
                leases.renew(own, keys, app.settings, {})
            kept.extend(client.zrange(keys("cancelled"), 0, -1))
        return reply

    with mock.patch.object(Consumer, "exchange", renew_after):
        child.turn()
    child.turn()
    assert child.start_all() == queue.held() == queue.waiting() == []
    assert kept == [job.encode()]


def test_a_job_does_not_start_if_redis_missed_its_start_notice(new_child, send, queue):
    jobs, child, real = send(1, result_ttl=60), new_child(), Consumer.exchange

    def fail_notices(consumer, want, *arguments):
        if not want:
            raise ConnectionError("away")
        return real(consumer, want, *arguments)

    with mock.patch.object(Consumer, "exchange", fail_notices):
        child.turn()
    assert (child.start_all(), child.state) == ([], State.DISCONNECTED)
    child.watcher.end_wait("redis")
    child.turn()
    assert ids(child.start_all()) == queue.held() == jobs


# A child for quarantined jobs


def test_an_ordinary_child_leaves_quarantined_jobs_alone(app, new_child, send):
    jobs, child = send(2), new_child()
    quarantine(app, [1])
    child.turn()
    assert ids(child.start_all()) == jobs[1:]


def test_a_quarantine_child_runs_one_group_at_a_time_and_then_stops(app, new_child, send, queue):
    jobs, child = send(4), new_child(group_size=2)
    quarantine(app, [2, 2, 2])
    groups = []
    for _ in range(2):
        wait_until(lambda: child.turn() > 0, "the fetcher to fill its slots")
        groups.append(child.start_all())
        assert not child.fetcher.stopping
        for attempt in groups[-1]:
            child.finish(attempt)
    child.turn()
    assert [len(group) for group in groups] == [2, 1]
    assert child.fetcher.is_done()
    assert (child.watcher.waits, queue.waiting()) == ({}, jobs[3:])


def test_a_quarantine_child_hands_back_a_job_that_needs_a_smaller_group(
    app, new_child, send, queue
):
    jobs, child = send(1), new_child(group_size=4)
    quarantine(app, [1])
    child.turn()
    child.turn()
    assert child.start_all() == []
    assert child.fetcher.is_done()
    assert queue.waiting() == jobs


# A bug in the library


@pytest.mark.parametrize("step", ["start_notices", "apply_start_reply", "admit"])
def test_a_failure_in_dispatch_strands_no_job(new_child, send, queue, step):
    jobs, child = send(3, result_ttl=60), new_child()
    with mock.patch.object(admission, step, side_effect=RuntimeError), pytest.raises(RuntimeError):
        child.turn()
    held = child.subscription().consumer.held
    assert len(held) == 3
    assert sum(not attempt.settlement for attempt in held) == child.pool.outstanding
    wait_until(lambda: child.turn() > 0, "the fetcher to claim the jobs again")
    assert ids(child.start_all()) == jobs
    assert queue.counts().dead == 0


def test_jobs_go_back_if_the_event_loop_can_not_start(new_child, send, queue):
    async def later():
        pass

    jobs, child = [task(later).delay().id, *send(2)], new_child()
    with mock.patch("asyncio.new_event_loop", side_effect=OSError), pytest.raises(OSError):
        child.turn()
    child.fetcher.stop()
    child.turn()
    assert child.fetcher.is_done()
    assert queue.waiting() == jobs


def test_a_cancelled_job_stays_cancelled_when_its_lease_is_lost(app, new_child, send, queue, clock):
    [job], child = send(1), new_child()
    child.turn()
    attempt = child.start_next()
    queue.cancel(job)
    clock.now += 0.25
    wait_until(lambda: child.turn() > 0, "the fetcher to have nothing more to ask")
    sweep(app, "child")
    clock.now += 1
    child.turn()
    assert attempt.is_cancelled and attempt.is_lost
