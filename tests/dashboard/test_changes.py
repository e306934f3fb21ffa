"""Each change, made by following the dashboard's own links and buttons."""

import logging

import pytest

from redis_tasks import admin, send
from redis_tasks.dashboard.changes import bulk
from tests.support.job_states import bury, send_many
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

    colleagues = visitor.follow(visitor.open("job/", id=job.id), verb)
    for _ in ("a click", "a double click"):
        assert f"{done} 1 job." in visitor.press(question, f"{verb} the job").text
    assert counts() == {"ready": ready, "dead": 1}
    assert [dead.id for dead in admin.jobs("dead")] == [other.id]
    assert f"Nothing was {done.lower()}." in visitor.press(colleagues, f"{verb} the job").text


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
    page = visitor.press(question, "Delete 2 dead jobs")
    assert "Deleted 2 jobs." in page.text
    assert [job.args["message"] for job in admin.jobs("dead")] == ["disk gone", "no route"]


def test_a_bulk_retry_goes_in_slices_and_ends_though_the_jobs_die_again(visitor, app, monkeypatch):
    monkeypatch.setattr(bulk, "SLICE_SECONDS", 0)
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
    page = visitor.wait_for("Running jobs", "workers/")
    visitor.press(visitor.follow(page, "Cancel"), "Cancel the job")
    [abort] = app.ledger.wait_for("abort")
    assert abort.data == {"error": "Cancelled"}
    assert app.ledger.keys("start") == ["running"]


def test_cancelling_a_job_that_has_ended_says_so(visitor, app):
    job = send("shop.tasks.work", {"key": 1})
    question = visitor.open("cancel/", id=job.id)
    app.burst()
    for page in (visitor.press(question, "Cancel the job"), visitor.arrive("cancel/", id=job.id)):
        assert "Nothing was cancelled: the job had already succeeded." in page.text
        assert 'class="banner warn"' in page.html


@pytest.mark.parametrize("job_id", ["nonsense", "default.0123456789abcdef0123"])
def test_cancelling_an_unknown_id_says_so(visitor, job_id):
    question = visitor.open("cancel/", id=send_many(1)[0])
    sent = visitor.press(question, "Cancel the job", id=job_id, near="")
    for page in (sent, visitor.arrive("cancel/", id=job_id)):
        assert "Nothing was cancelled: no job with that id waits or runs." in page.text
    assert counts()["ready"] == 1


def test_cancelling_a_queues_last_jobs_ends_its_alarm(visitor):
    for job_id in send_many(3):
        question = visitor.open("cancel/", id=job_id)
        for _ in ("a click", "a double click"):
            assert "Cancelled the job." in visitor.press(question, "Cancel the job").text
    assert "No worker serves" not in visitor.open().text
    assert "Ready 0 " in visitor.open("jobs/").text


def test_the_question_counts_the_matches_exactly_and_a_double_click_too(visitor):
    bury(10, error=OSError("disk full"))
    bury(2500, error=OSError("no route"))
    question = visitor.open("delete-all/", error="disk")
    assert "workflow" not in question.text
    pages = [visitor.press(question, "Delete 10 dead jobs") for _ in range(2)]
    for page in pages:
        while "Continue" in page.forms:
            page = visitor.press(page, "Continue")
        assert "Deleted 10 jobs." in page.text
    assert counts()["dead"] == 2500


def test_purge_asks_first_and_goes_in_slices(visitor, monkeypatch):
    monkeypatch.setattr(bulk, "SLICE_SECONDS", 0)
    bury(1)
    send_many(2500)
    send_many(2, countdown=600)
    send_many(1, queue="mail")
    question = visitor.follow(visitor.open(queue="default"), "Purge")
    assert "2,500 ready and 2 scheduled" in question.text
    assert counts()["ready"] == 2500
    page = visitor.press(question, "Cancel 2,502 waiting jobs")
    assert "jobs so far" in page.text
    while "Continue" in page.forms:
        visitor.press(page, "Continue")  # a double click
        page = visitor.press(page, "Continue")
    assert "Cancelled 2,502 jobs that waited in queue default." in page.text
    assert (counts(), counts("mail")["ready"]) == ({"ready": 0, "dead": 1}, 1)
    assert "Purge" not in page.links


def test_purge_can_take_one_tasks_jobs(visitor):
    send_many(2, "shop.kept")
    send_many(3, "shop.unwanted")
    question = visitor.follow(visitor.open("jobs/", queue="default", task="shop.unwanted"), "Purge")
    assert "Cancelled 3 jobs" in visitor.press(question, "Cancel this task's waiting jobs").text
    assert [job.task for job in admin.jobs("ready")] == ["shop.kept"] * 2


def test_pause_and_resume(visitor):
    page = visitor.press(visitor.open(span="day"), "Pause default")
    assert "Paused queue default." in page.text
    assert page.row("default").startswith("default Paused")
    assert "per 15 min" in page.text
    assert admin.status()["queues"]["default"]["paused"]
    assert "Resumed queue default." in visitor.press(page, "Resume default").text
    assert not admin.status()["queues"]["default"]["paused"]


def test_a_get_of_a_buttons_address_leads_back_and_changes_nothing(visitor_of):
    visitor = visitor_of("change")
    url, _ = visitor.open(span="day").forms["Pause default"]
    page = visitor.get(visitor.get(url).headers["Location"])
    assert "Nothing was changed." in page.text
    assert "per 15 min" in page.text
    assert not admin.status()["queues"]["default"]["paused"]


def test_a_get_of_a_confirmations_address_asks_again(visitor):
    bury(2, "shop.chosen")
    bury(1, "shop.other")
    url, _ = visitor.open("delete-all/", task="shop.chosen").forms["Delete 2 dead jobs"]
    assert "Delete 2 dead jobs?" in visitor.get(url).text


@pytest.mark.parametrize("done", ["pause", "purge", "cancel", "run", "add-schedule", "call-555"])
def test_a_crafted_link_cant_put_its_own_words_in_a_notice(visitor, done):
    page = visitor.open(done=done, count="call-555", about="call-555")
    assert (page.status, "call-555" in page.html) == (200, False)
