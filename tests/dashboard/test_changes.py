"""Each change, made by following the dashboard's own links and buttons."""

import logging

import pytest

from redis_tasks import admin, send, task
from redis_tasks.dashboard import changes
from redis_tasks.tasks.registry import registry
from tests.support.waiting import wait_until


def counts(queue="default"):
    status = admin.status()["queues"][queue]
    return {state: status[state] for state in ("ready", "dead")}


@pytest.mark.parametrize(
    ("verb", "done", "ready"), [("Retry", "Retried", 1), ("Delete", "Deleted", 0)]
)
def test_one_dead_job_changes_only_once_confirmed(visitor, app, verb, done, ready):
    job, other = send("shop.tasks.fail", {}), send("shop.tasks.fail", {})
    app.burst()
    question = visitor.follow(visitor.open("job/", id=job.id), verb)
    assert f"{verb} this job?" in question.text
    assert counts() == {"ready": 0, "dead": 2}

    page = visitor.press(question, f"{verb} the job")
    assert f"{done} 1 job." in page.text
    assert counts() == {"ready": ready, "dead": 1}
    assert [dead.id for dead in admin.jobs("dead")] == [other.id]
    assert f"{done} 0 jobs." in visitor.press(question, f"{verb} the job").text


def test_a_groups_button_acts_on_that_group_alone(visitor_of, app, caplog):
    visitor = visitor_of("change")
    app.run("[fail.delay(kind) for kind in ('Timeout', 'Timeout', 'ReadTimeout')]")
    app.run("fail.using(queue='mail').delay('Timeout')")
    app.burst()
    question = visitor.follow(visitor.open("failures/"), "Retry")
    with caplog.at_level(logging.INFO, "redis_tasks.dashboard"):
        page = visitor.press(question, "Retry 2 dead jobs")
    assert "Retried 2 jobs. Failures 2 dead jobs" in page.text
    assert (counts(), counts("mail")) == ({"ready": 2, "dead": 1}, {"ready": 0, "dead": 1})
    assert "retry-all {'queue': 'default', 'task': 'shop.tasks.fail'" in caplog.text


def test_all_that_match_a_filter_are_deleted_but_none_that_died_since(visitor, app):
    for message in ("disk full", "Disk Full", "no route"):
        send("shop.tasks.fail", {"message": message})
    app.burst()
    question = visitor.follow(
        visitor.open("jobs/", state="dead", error="disk"), "Delete all that match"
    )
    send("shop.tasks.fail", {"message": "disk gone"})
    app.burst()
    page = visitor.press(question, "Delete up to 3 dead jobs")
    assert "Deleted 2 jobs." in page.text
    assert [job.args["message"] for job in admin.jobs("dead")] == ["disk gone", "no route"]


def test_a_bulk_retry_goes_in_slices_and_ends_though_the_jobs_die_again(visitor, app, monkeypatch):
    monkeypatch.setattr(changes, "SLICE_SECONDS", 0)
    app.run("enqueue_many(fail.prepare() for _ in range(450))")
    app.worker("-l", "critical")
    wait_until(lambda: counts()["dead"] == 450, "all to be dead")

    page = visitor.press(
        visitor.follow(visitor.open("failures/"), "Retry all"), "Retry 450 dead jobs"
    )
    assert "jobs so far" in page.text
    while "Continue" in page.forms:
        wait_until(lambda: counts()["dead"] == 450, "the slice to die again")
        page = visitor.press(page, "Continue")
    assert "Retried 450 jobs." in page.text


def test_cancelling_a_waiting_and_a_running_job(visitor, app):
    send("shop.tasks.work", {"key": "waiting"})
    page = visitor.press(visitor.follow(visitor.open("jobs/"), "Cancel"), "Cancel the job")
    assert "Cancelled the job." in page.text

    send("shop.tasks.work", {"key": "running", "gate": "never"})
    app.worker("-t", "1")
    page = wait_until(lambda: (page := visitor.open("workers/")).rows and page, "a running job")
    visitor.press(visitor.follow(page, "Cancel"), "Cancel the job")
    [abort] = app.ledger.wait_for("abort")
    assert abort.data == {"error": "Cancelled"}
    assert app.ledger.keys("start") == ["running"]


def test_cancelling_what_is_no_jobs_id_is_explained(visitor):
    page = visitor.press(visitor.open("cancel/", id="nonsense"), "Cancel the job")
    assert (page.status, "nonsense" in page.text) == (400, True)


def test_pause_and_resume(visitor):
    page = visitor.press(visitor.open(span="day"), "Pause default")
    assert page.row("default").startswith("default Paused")
    assert "per 15 min" in page.text
    assert admin.status()["queues"]["default"]["paused"]
    assert "Resumed the queue." in visitor.press(page, "Resume default").text
    assert not admin.status()["queues"]["default"]["paused"]


class TestSchedules:
    @pytest.fixture
    def config(self, config):
        entry = {"task": "tests.dashboard.report", "cron": "0 3 * * *", "args": {"days": 7}}
        known = dict(registry)
        yield config | {"SCHEDULE": {"nightly": entry}}
        registry.clear()
        registry.update(known)

    def test_a_schedule_shows_its_next_tick_and_can_be_run_now(self, visitor):
        @task(name="tests.dashboard.report")
        def report(days: int): ...

        page = visitor.open("schedules/")
        assert "0 3 * * *" in page.row("nightly")
        assert "03:00:00 UTC" in page.row("nightly")
        question = visitor.open("run/", name="nightly")
        assert page.links["Run now"].startswith("/tasks/run/")
        assert counts()["ready"] == 0
        assert "Sent the schedule's job." in visitor.press(question, "Run it now").text
        [job] = admin.jobs("ready")
        assert (job.task, job.args) == ("tests.dashboard.report", {"days": 7})
