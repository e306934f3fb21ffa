"""Jobs that kill their process, or their whole worker, and processes that die by themselves."""

import os
import signal
import sys
import time

import pytest

from tests.support.faults import TASKS, assert_runs, wait_for_dead, wait_until_empty
from tests.support.processes import is_alive
from tests.support.sources import combine, program
from tests.support.waiting import wait_until

POISON = program(__file__, "poison")


def assert_only_the_poison_died(app, server, job_id):
    [dead] = wait_for_dead(app, server)
    wait_until_empty(server)
    assert dead["id"] == job_id and "Crash" in dead["error"]
    assert server.client.zcard("{rt:default}:dead") == 1
    assert set(app.ledger.keys("end")) == set(range(20))
    assert {start.data["attempt"] for start in app.ledger.events("start")} == {1}
    return dead


@pytest.mark.parametrize(
    ("call", "flags", "seconds", "cause"),
    [
        ("poison.prepare('segfault')", (), 0.2, "SIGSEGV"),
        ("poison.prepare('segfault')", ("-t", 1), 0, "SIGSEGV"),
        ("poison_async.prepare('segfault')", ("-p", 2), 0.2, "SIGSEGV"),
        ("poison.prepare('exit')", (), 0, "code 0"),
    ],
    ids=["default", "one thread", "async", "exit"],
)
def test_a_job_that_kills_its_process_is_dead_within_4_runs_and_fails_no_other(
    project, redis_server, call, flags, seconds, cause, record_property
):
    app = project(combine(TASKS, POISON))
    worker = app.worker(*flags)
    job_id = app.run(f"send_among_20({call}, {seconds})")
    assert cause in assert_only_the_poison_died(app, redis_server, job_id)["error"]
    runs = app.ledger.events("poison")
    record_property("seconds", runs[-1].time - runs[0].time)
    assert len(runs) <= 4
    assert_runs(app)
    assert worker.stop() == 0


def test_a_burst_stays_until_the_poison_is_dead(project, redis_server):
    app = project(combine(TASKS, POISON))
    job_id = app.run("send_among_20(poison.prepare('segfault'), 0.05)")
    app.burst()
    assert_only_the_poison_died(app, redis_server, job_id)


def test_a_job_that_kills_its_whole_worker_is_dead_after_five_losses(project, redis_server):
    app = project(combine(TASKS, POISON), LEASE=1.5)
    job_id = app.run("send_among_20(poison.prepare('worker'), 0.2)")
    for _ in range(5):
        assert app.worker(wait=False).wait() == -signal.SIGKILL
    app.burst()
    assert_only_the_poison_died(app, redis_server, job_id)
    assert app.ledger.count("poison") == 5


def test_a_dead_poison_job_that_is_retried_starts_afresh(project, redis_server):
    app = project(combine(TASKS, POISON))
    app.run("poison.delay('segfault')")
    app.burst()
    app.write_tasks("@task\ndef poison(how: str): ledger.record('cured')")
    app.verb("retry", "--all")
    app.burst()
    assert (app.ledger.count("cured"), app.counts()["dead"]) == (1, 0)


def test_of_four_children_only_the_killed_one_is_replaced(project, record_property):
    app = project(LEASE=300)  # so that no lease can be what brings the job back
    worker = app.worker("-p", 4, "-t", 2)
    children = {member.pid for member in worker.family()[1:]}
    app.run("work.delay('victim', gate='go')")
    [start] = app.ledger.wait_for("start")
    os.kill(start.pid, signal.SIGKILL)
    killed = time.time()
    _, again = app.ledger.wait_for("start", count=2)
    record_property("seconds", again.time - killed)
    survivors = children - {start.pid}
    assert again.pid in survivors, "it didn't wait for the new process"
    wait_until(lambda: len(worker.family()) == 5, "a replacement")
    assert all(map(is_alive, survivors))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has PR_SET_PDEATHSIG")
def test_a_child_that_holds_the_gil_dies_with_its_supervisor(project):
    source = """
    @task
    def greedy():
        ledger.record("start")
        hold_the_gil(600)
    """
    app = project(combine(TASKS, source))
    worker = app.worker()
    app.run("greedy.delay()")
    [start] = app.ledger.wait_for("start")
    worker.signal(signal.SIGKILL)
    wait_until(lambda: not is_alive(start.pid), "the child to die")
