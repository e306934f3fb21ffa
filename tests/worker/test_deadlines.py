"""An overdue job gets JobTimeout raised in it, and its slot comes back."""

import pytest

from tests.support.waiting import wait_until

ENDLESS = """
    @task(timeout=0.3, retries=1, backoff=0.01)
    def endless():
        with ledger.run("endless"):
            ledger.pass_gate("never")

    @task(timeout=0.3, retries=1, backoff=0.01)
    async def endless_async():
        with ledger.run("endless"):
            await asyncio.sleep(600)
"""


@pytest.mark.parametrize(
    ("name", "threads", "raised"),
    [
        ("endless", 1, "JobTimeout"),
        ("endless", 8, "JobTimeout"),
        ("endless_async", 8, "CancelledError"),
    ],
)
def test_an_overdue_job_is_interrupted_retried_and_then_dead(project, name, threads, raised):
    app = project(ENDLESS)
    app.worker("-t", threads)
    app.run(f"{name}.delay()")
    [dead] = wait_until(lambda: app.json("jobs", "dead"))
    assert "JobTimeout" in dead["error"]
    events = app.ledger.events(key="endless")
    assert [event.kind for event in events] == ["start", "abort", "start", "abort"]
    assert events[1].data["error"] == raised

    app.run("work.delay('next')")
    [end] = app.ledger.wait_for("end", "next")
    assert end.pid == events[0].pid, "a job that yields costs no process"


def test_a_timeout_spares_the_jobs_beside_it(project, front_end):
    app = project("", front_end)
    app.worker()
    app.run("work.using(timeout=None).delay('neighbour', gate='go')")
    overdue = app.run("work.using(timeout=0.3).delay('overdue', gate='go')")
    assert [job["id"] for job in wait_until(lambda: app.json("jobs", "dead"))] == [overdue]
    app.ledger.open_gate("go")
    app.ledger.wait_for("end", "neighbour")
    assert app.ledger.count("start", "neighbour") == 1
    assert app.ledger.keys("abort") == ["overdue"]


def test_time_in_the_queue_does_not_count(project):
    app = project()
    app.run("work.delay('ahead', seconds=2.5); work.using(timeout=2).delay('behind', seconds=0.1)")
    app.burst("-t", "1")
    assert app.ledger.keys("end") == ["ahead", "behind"]
