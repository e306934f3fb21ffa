"""Jobs that no exception can reach, and children that have stopped working."""

import pytest

from tests.support.faults import TASKS, assert_runs, wait_for_dead, wait_until_empty
from tests.support.processes import freeze, is_alive
from tests.support.sources import combine, program
from tests.support.waiting import holds_for, wait_until

STUCK = program(__file__, "stuck")


@pytest.mark.parametrize(
    ("name", "how", "threads"),
    [
        ("stuck", "gil", 8),
        ("stuck", "socket", 8),
        ("stuck", "socket", 1),
        ("stuck", "swallowing", 1),
        ("stuck_async", "socket", 8),
    ],
)
def test_a_timeout_ends_a_job_that_will_not_yield(
    project, redis_server, name, how, threads, record_property
):
    app = project(combine(TASKS, STUCK))
    worker = app.worker("-t", threads)
    app.run(f"{name}.delay({how!r})")
    [dead] = wait_for_dead(app, redis_server)
    assert "JobTimeout" in dead["error"]
    [start] = app.ledger.events("stuck")
    [(_, died)] = redis_server.client.zrange("{rt:default}:dead", 0, 0, withscores=True)
    record_property("seconds past the deadline", died / 1e6 - start.time - 0.5)
    assert_runs(app)
    assert worker.stop() == 0


def test_a_stuck_job_is_retried_only_once_its_neighbours_have_finished_and_it_is_killed(
    project, redis_server
):
    app = project(combine(TASKS, STUCK))
    worker = app.worker("--grace", 600)
    app.run("work.delay('neighbour', gate='go'); stuck.using(retries=1).delay('native')")
    [start] = app.ledger.wait_for("stuck")
    worker.wait_for_output("ignored its deadline")
    assert assert_runs(app).pid != start.pid, "a replacement takes the new jobs meanwhile"
    assert app.ledger.count("stuck") == 1

    app.ledger.open_gate("go")
    app.ledger.wait_for("stuck", count=2)
    assert not is_alive(start.pid)
    assert [event.kind for event in app.ledger.events(key="neighbour")] == ["start", "end"]


def test_the_neighbours_of_a_job_stuck_with_the_gil_are_rerun_free_of_charge(project, redis_server):
    app = project(combine(TASKS, STUCK))
    app.worker("--grace", 0.5)
    app.run("work.delay('neighbour', gate='go')")
    app.ledger.wait_for("start")
    job_id = app.run("stuck.delay('gil')")
    _, again = app.ledger.wait_for("start", count=2)
    assert again.data["attempt"] == 1
    app.ledger.open_gate("go")
    wait_until_empty(redis_server)
    assert [job["id"] for job in app.json("jobs", "dead")] == [job_id]


def test_a_stop_hands_back_a_job_that_holds_the_gil(project, redis_server):
    app = project(combine(TASKS, STUCK))
    worker = app.worker("--grace", 0.5)
    app.run("stuck.using(timeout=None).delay('gil')")
    app.ledger.wait_for("stuck")
    assert worker.stop() == 0
    assert {"ready": 1, "running": 0, "dead": 0}.items() <= app.counts().items()


@pytest.mark.parametrize("how", ["frozen", "gil"])
def test_an_idle_child_that_shows_no_life_is_replaced(project, redis_server, how):
    source = """
    @task
    def leave_a_thread():
        def later():
            ledger.pass_gate("go")
            ledger.record("holding")
            hold_the_gil(600)

        threading.Thread(target=later).start()
    """
    app = project(combine(TASKS, source), LEASE=2)
    worker = app.worker()
    app.run("leave_a_thread.delay()")
    pid = assert_runs(app, "before").pid
    wait_until_empty(redis_server)
    if how == "frozen":
        freeze(pid)
    else:
        app.ledger.open_gate("go")
        app.ledger.wait_for("holding")
    assert assert_runs(app, "after").pid != pid
    wait_until(lambda: not is_alive(pid), "the old child to be gone")
    assert "no life" in worker.stderr


def test_a_child_that_waits_for_a_silent_redis_is_not_taken_for_stuck(project, relay):
    app = project(URL=relay.url, LEASE=2)
    worker = app.worker("-Q", "default,a,b,c,d,e,f,g")
    pid = assert_runs(app, "before").pid
    relay.silence(new=True)
    holds_for(8, lambda: is_alive(pid))
    relay.restore()
    assert assert_runs(app, "after").pid == pid
    assert "no life" not in worker.stderr
