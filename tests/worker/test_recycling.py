"""--max-jobs and --max-memory replace a process without losing or repeating a job."""

import collections

import psutil
import pytest

from tests.support.faults import assert_runs, wait_until_empty
from tests.support.processes import is_alive
from tests.support.waiting import wait_until

LEAK = """
    leaked = []

    @task
    def leak(megabytes: int):
        leaked.append(b"x" * (megabytes << 20))
        ledger.record("leaked")
"""


@pytest.mark.parametrize("flags", [("-t", 1), ("-p", 2)])
def test_no_process_runs_more_than_max_jobs(project, flags):
    app = project()
    app.run("enqueue_many(work.prepare(n) for n in range(100))")
    app.burst("--max-jobs", 30, *flags)
    assert sorted(app.ledger.keys("start")) == list(range(100))
    assert max(collections.Counter(e.pid for e in app.ledger.events("start")).values()) == 30


def test_a_long_last_job_does_not_idle_the_worker(project, redis_server):
    app = project()
    app.worker("--max-jobs", 2)
    assert_runs(app, "first")
    app.run("work.delay('long', gate='go')")
    assert_runs(app, "meanwhile")
    app.ledger.open_gate("go")
    wait_until_empty(redis_server)
    assert app.ledger.count("start", "long") == app.ledger.count("end", "long") == 1


def test_with_one_thread_a_replacement_waits_for_the_last_job(project):
    app = project()
    app.run("enqueue_many(work.prepare(n, seconds=1.5 * (n == 1)) for n in range(3))")
    app.burst("--max-jobs", 2, "-t", 1)
    assert [event.kind for event in app.ledger.events()] == ["start", "end"] * 3


def test_a_process_past_max_memory_finishes_its_jobs_and_is_replaced(project, redis_server):
    app = project(LEAK)
    worker = app.worker("--max-memory", 150, "--grace", 0)
    pid = assert_runs(app, "small").pid
    app.run("work.delay('neighbour', gate='go'); leak.delay(10)")
    app.ledger.wait_for("leaked")
    assert assert_runs(app, "still small").pid == pid

    app.run("leak.delay(150)")
    worker.wait_for_output("replacing this process")
    assert assert_runs(app, "fresh").pid != pid
    app.ledger.open_gate("go")
    wait_until(lambda: not is_alive(pid), "the old process to exit")
    assert [event.kind for event in app.ledger.events(key="neighbour")] == ["start", "end"]
    assert worker.stop() == 0


def test_replacing_processes_leaks_no_descriptor_or_lease(project, redis_server):
    app = project()
    worker = app.worker("--max-jobs", 1)
    supervisor = psutil.Process(worker.pid)
    assert_runs(app)
    before = supervisor.num_fds()
    app.run("[work.delay(n) for n in range(8)]")
    app.ledger.wait_for("end", count=9)
    wait_until(lambda: supervisor.num_fds() <= before + 3, "the descriptors to be closed")
    wait_until(lambda: redis_server.client.zcard("{rt:default}:leases") == 1, "one lease")
