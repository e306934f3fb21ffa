"""An `async def` task under a plain decorator behaves as it does without one."""

import pytest

from tests.support.faults import assert_runs, wait_for_dead
from tests.support.sources import program

SOURCE = program(__file__, "decorated_coroutines")


def test_the_jobs_share_one_loop_and_outnumber_the_threads(project, front_end):
    app = project(SOURCE, front_end)
    app.worker("-t", 2)
    first = app.run("[(job := fetch.delay(-1)).result(30) and job for _ in range(3)]")
    ids = app.run("jobs = enqueue_many(fetch.prepare(key, 'go') for key in range(20)); jobs")
    assert {start.data["id"] for start in app.ledger.wait_for("start", count=23)} == {*first, *ids}
    app.ledger.open_gate("go")
    assert app.run("[job.result(30) for job in jobs]") == [1] * 20
    assert not any(event.data["on_loop"] for event in app.ledger.events("wrapper"))


@pytest.mark.parametrize("threads", [1, 8])
def test_a_timeout_cancels_the_coroutine_and_costs_no_process(project, redis_server, threads):
    app = project(SOURCE)
    app.worker("-t", threads)
    for count in (1, 2):  # the first job starts on a thread, and the second on the loop
        app.run(f"fetch.using(timeout=0.3).delay({count}, 'never')")
        assert "JobTimeout" in wait_for_dead(app, redis_server, count)[0]["error"]
    aborts = app.ledger.events("abort")
    assert [abort.data["error"] for abort in aborts] == ["CancelledError"] * 2
    assert assert_runs(app).pid == aborts[0].pid


def test_a_decorator_that_runs_the_coroutine_itself_stays_on_a_thread(project):
    app = project(SOURCE)
    app.worker()
    assert app.run("[bridged.delay().result(30) for _ in range(2)]") == [7, 7]


def test_jobs_do_not_time_out_in_line_for_a_decorator_that_blocks(project):
    app = project(SOURCE)
    app.run("enqueue_many(slow.prepare(key) for key in range(64))")
    app.burst()
    assert sorted(app.ledger.keys("end")) == list(range(64))
