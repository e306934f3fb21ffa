"""The supervisor, one step at a time. Its children are fakes, and its heartbeats are real."""

import socket
import time
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import pytest

from redis_tasks import ConfigurationError, task
from redis_tasks.broker.consumer import Consumer
from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.quarantine import ALONE
from redis_tasks.protocol.message import decode, random_token
from redis_tasks.utils.clock import NEVER
from redis_tasks.utils.service import Service
from redis_tasks.worker.common import ipc
from redis_tasks.worker.common.options import WorkerOptions
from redis_tasks.worker.common.slot_table import SlotState, SlotTable
from redis_tasks.worker.supervisor import loop
from redis_tasks.worker.supervisor.children import CLEAN_UP_TIME, ChildProcess
from redis_tasks.worker.supervisor.loop import Supervisor
from tests.support.job_states import counts_of
from tests.support.waiting import wait_until

LEASE = 10
SIGKILL, SIGSEGV = -9, -11


class FakeChild:
    """The `ProcessGroup` of a `ChildProcess`, and the child's ends of its channel and table."""

    pid = 2**30  # no process has this id

    def __init__(self, app, queues, group_size, now, stack):
        self.queues, self.group_size = queues, group_size
        self.code, self.killed, self.alive = None, False, True
        ours, theirs = map(stack.enter_context, socket.socketpair())
        ours.setblocking(False)
        theirs.setblocking(False)
        self._app, self._channel, self._heard = app, ipc.Channel(theirs), []
        self.table, self.name = SlotTable(4), random_token()
        self.process = ChildProcess(self, ipc.Channel(ours), self.table, self.name, group_size)
        self.process.born = self.process.last_busy = now

    def poll(self):
        return self.code

    def kill(self):
        self.killed = True
        self.code = SIGKILL if self.code is None else self.code

    def say(self, message):
        self._channel.send(message)

    @property
    def heard(self):
        self._heard += self._channel.receive() or []
        return self._heard

    def claim(self, count):
        client, keys = self._app.broker.client(), self._app.broker.keys("default")
        claimed = Consumer(client, keys, self.name, LEASE, Attempt).exchange(count).claimed
        client.close()
        return [decode(attempt.body).id for attempt in claimed]

    def start(self, job_id, now, deadline=NEVER, slot=0):
        table = self.table
        table.write_record(
            table.memory, table.offset(slot), now, deadline, job_id.encode(), b"work"
        )


class Worker:
    """A supervisor with a clock that only the test moves."""

    def __init__(self, app, stack, **options):
        self._app, self._stack = app, stack
        self.now, self.children, self.spawn_error = time.monotonic(), [], None
        self.signals = SimpleNamespace(stop=False, stop_now=False, wake=lambda: None)
        options = WorkerOptions(**{"queues": ("default",)} | options)
        self.supervisor = Supervisor(app, options, self.signals, self._spawn)

    def step(self):
        for child in self.children:
            if child.alive:
                child.table.note_fetcher(self.now, child.table.unacknowledged)
                child.table.note_watchdog(self.now, 1)
        return self.supervisor.step(self.now)

    def advance(self, seconds):
        """Pass the time in small steps, since a long one would look like a freeze."""
        end = self.now + seconds
        while self.now < end:
            self.now = min(self.now + 0.25, end)
            self.step()

    def start(self):
        """Start the children, have them load the app, and return them."""
        self.step()
        for child in self.children:
            child.say(ipc.Ready())
        self.step()
        return list(self.children)

    def wait_for_child(self):
        """Step whenever the supervisor asks, until it starts a child. Return how long that took."""
        since, count = self.now, len(self.children)
        while (wake_at := self.step()) and len(self.children) == count:
            assert wake_at < since + 60, "no child was started"
            self.now = wake_at
        return self.now - since

    def _spawn(self, queues, group_size, index):
        if self.spawn_error:
            raise self.spawn_error
        self.children.append(FakeChild(self._app, queues, group_size, self.now, self._stack))
        return self.children[-1].process


@pytest.fixture
def app(connect, redis_server):
    return connect(redis_server.url, lease=LEASE)


@pytest.fixture
def work(app):
    return task(lambda: None, name="work")


@pytest.fixture
def queue(app):
    return app.broker.inspector("default")


@pytest.fixture
def new_worker(app):
    watching = mock.patch.object(Service, "start", autospec=True, side_effect=Service.start)
    with watching as start, ExitStack() as stack:
        yield lambda **options: Worker(app, stack, **options)
        for call in start.call_args_list:
            service = call.args[0]
            service.stop(5)
            service.wake()  # its thread ends once it has seen the stop


def crashes(queue):
    """Return how many crashes each waiting job has been blamed for."""
    return {job.id: job.job.history.crashes for job in queue.waiting()}


# Starting


def test_it_announces_itself_once_when_every_child_is_ready(new_worker, capsys):
    worker = new_worker(processes=3, threads=2)
    worker.step()
    assert [(c.queues, c.group_size) for c in worker.children] == [(["default"], None)] * 3
    for child in worker.children:
        worker.step()
        assert "worker ready" not in capsys.readouterr().err
        child.say(ipc.Ready())
    worker.advance(1)
    assert capsys.readouterr().err.count("worker ready: queues default; 3 x 2 threads") == 1
    assert len(worker.children) == 3


def test_it_exits_with_code_1_if_the_app_does_not_load(new_worker):
    worker = new_worker(processes=2)
    worker.step()
    broken, loading = worker.children
    broken.code = 1
    worker.step()
    assert loading.killed
    assert worker.step() is None
    assert (worker.supervisor.exit_code, len(worker.children)) == (1, 2)


def test_it_raises_if_it_cannot_start_its_first_child(new_worker):
    worker = new_worker()
    worker.spawn_error = OSError("no memory")
    with pytest.raises(ConfigurationError, match="can't start a process: no memory"):
        worker.step()


def test_it_tells_its_children_about_a_new_queue(new_worker, work):
    work.using(queue="late").delay()
    worker = new_worker(queues=())
    [child] = worker.start()
    wait_until(lambda: worker.step() and child.heard)
    assert child.heard == [ipc.Serve(["late"])]


# Replacing children


def test_a_retiring_child_is_replaced_at_once_and_may_finish(new_worker):
    worker = new_worker(grace=1)
    [old] = worker.start()
    old.say(ipc.Retiring())
    assert worker.wait_for_child() == 0
    worker.advance(10)
    assert (old.heard, old.killed) == ([], False)
    old.code = 0
    worker.advance(1)
    assert (len(worker.children), worker.supervisor.exit_code) == (2, 0)


def test_children_that_keep_crashing_are_replaced_more_and_more_slowly(new_worker):
    worker, waits = new_worker(), []
    for _ in range(10):
        worker.start()[-1].code = SIGSEGV
        waits.append(worker.wait_for_child())
    assert 0 < waits[0] < waits[3] < waits[6]
    assert 1 <= waits[-1] <= 2
    worker.start()
    worker.advance(6)  # a child that has lived this long ends the backoff
    worker.children[-1].code = SIGSEGV
    assert worker.wait_for_child() < 0.05
    assert worker.supervisor.exit_code == 0


def test_a_replacement_that_does_not_load_does_not_end_the_worker(new_worker):
    worker = new_worker()
    worker.start()
    for _ in range(2):
        worker.children[-1].code = 1
        worker.wait_for_child()
    assert (len(worker.children), worker.supervisor.exit_code) == (3, 0)


def test_it_tries_again_if_it_cannot_start_a_replacement(new_worker):
    worker = new_worker()
    [child] = worker.start()
    child.say(ipc.Retiring())
    worker.spawn_error = OSError("no memory")
    worker.step()
    worker.spawn_error = None
    assert worker.wait_for_child() == pytest.approx(1)


def test_an_idle_child_that_shows_no_life_is_killed(new_worker):
    worker = new_worker()
    [child] = worker.start()
    child.alive = False
    worker.advance(2 * LEASE - 1)
    assert not child.killed
    worker.advance(2)
    assert child.killed
    assert len(worker.children) == 2


def test_a_child_is_not_blamed_for_a_freeze_of_the_whole_worker(new_worker):
    worker = new_worker()
    [child] = worker.start()
    child.alive = False
    worker.now += 10 * LEASE
    worker.step()
    assert not child.killed


# Stopping


def test_it_ends_once_its_children_have_obeyed_the_stop(new_worker):
    worker = new_worker(processes=2)
    children = worker.start()
    worker.signals.stop = True
    for child in children:
        assert worker.step() is not None
        assert child.heard == [ipc.Stop()]
        child.code = 0
    assert worker.step() is None
    assert worker.children == children
    assert not any(child.killed for child in children)
    assert worker.supervisor.exit_code == 0


def test_it_aborts_a_child_after_the_grace_period_and_then_kills_it(new_worker, work, queue):
    job, worker = work.delay(), new_worker(grace=3)
    [child] = worker.start()
    child.start(*child.claim(1), worker.now)
    worker.signals.stop, deadline = True, worker.now + 3
    worker.step()
    worker.advance(2.9)
    assert (child.heard, worker.step()) == ([ipc.Stop()], deadline)
    worker.now = deadline
    kill_at = worker.step()
    assert (child.heard, child.killed) == ([ipc.Stop(), ipc.Abort()], False)
    worker.now = kill_at
    worker.step()
    assert child.killed
    assert worker.step() is None
    assert wait_until(lambda: crashes(queue)) == {job.id: 0}


def test_a_second_signal_cuts_the_grace_period_short(new_worker):
    worker = new_worker(grace=25)
    [child] = worker.start()
    child.start("default.1", worker.now)
    worker.signals.stop = True
    worker.advance(1)
    assert ipc.Abort() not in child.heard
    worker.signals.stop_now = True
    worker.step()
    assert child.heard[-1] == ipc.Abort()
    worker.advance(0.5)
    assert child.killed


def test_jobs_that_were_never_acknowledged_make_the_exit_code_1(new_worker):
    worker = new_worker(grace=1)
    [child] = worker.start()
    child.table.note_fetcher(worker.now, 2)
    worker.signals.stop = True
    worker.advance(2)
    assert (worker.step(), worker.supervisor.exit_code) == (None, 1)


# The jobs of a child that is stuck or dead


def test_a_stuck_job_costs_its_process_once_the_other_jobs_have_ended(new_worker, work, queue):
    for _ in range(2):
        work.delay()
    worker = new_worker()
    [child] = worker.start()
    stuck, innocent = child.claim(2)
    child.start(stuck, worker.now, deadline=worker.now + 1)
    child.table.set_state(*child.table.running(), SlotState.TIMED_OUT)
    child.start(innocent, worker.now, slot=1)
    worker.advance(CLEAN_UP_TIME)
    assert (child.heard, len(worker.children)) == ([], 1)
    worker.advance(10)
    assert (child.heard, child.killed, len(worker.children)) == ([ipc.Stop()], False, 2)
    child.start(innocent, 0.0, slot=1)  # this frees the slot
    worker.advance(1)
    assert child.killed
    [dead] = wait_until(lambda: list(queue.read(queue.dead())))
    assert dead.id == stuck
    assert b"JobTimeout" in dead.error


def test_the_jobs_of_a_dead_child_go_back_and_only_the_running_one_is_blamed(
    new_worker, work, queue
):
    for _ in range(2):
        work.delay()
    worker = new_worker()
    [child] = worker.start()
    running, unstarted = child.claim(2)
    child.start(running, worker.now)
    child.code = SIGSEGV
    worker.step()
    assert child.killed  # or the subprocesses of its jobs would go on
    assert wait_until(lambda: crashes(queue)) == {running: 1, unstarted: 0}
    assert counts_of(queue).running == 0


def test_a_job_that_has_crashed_twice_gets_an_extra_child(new_worker, work, queue):
    job, worker = work.delay(), new_worker()
    for count in (1, 2):
        child = worker.start()[-1]
        child.start(*child.claim(1), worker.now)
        child.code = SIGSEGV
        worker.wait_for_child()
        wait_until(lambda count=count: crashes(queue) == {job.id: count})
    wait_until(lambda: worker.step() and len(worker.children) == 4)
    worker.advance(1)
    assert {child.group_size for child in worker.children[2:]} == {None, ALONE}
    assert len(worker.children) == 4


def test_a_mistake_in_the_middleware_fails_before_any_child_starts(app):
    app.override(middleware=["nowhere.Middleware"])
    with pytest.raises(ConfigurationError, match="MIDDLEWARE"):
        Worker(app, None)


@pytest.mark.parametrize(("sweeps", "exit_code"), [(100, 0), (50, 1)])
def test_the_exit_waits_for_as_long_as_queues_are_being_swept(app, monkeypatch, sweeps, exit_code):
    exits, clock = [SimpleNamespace(running=["job"])] * 100, SimpleNamespace(now=0)

    def sweep_for_a_second(timeout):
        clock.now += 1
        if clock.now <= sweeps:
            exits.pop()

    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock.now))
    signals = SimpleNamespace(sleep=sweep_for_a_second, wake=None)
    supervisor = Supervisor(app, WorkerOptions(), signals, spawn=None)
    supervisor._heartbeats = {"default": SimpleNamespace(exits=exits)}
    supervisor.await_recovery()
    assert (len(exits), supervisor.exit_code) == (100 - sweeps, exit_code)
