"""The page of schedules, and the changes that it offers."""

import pytest

from redis_tasks import admin, task
from redis_tasks.dashboard.pages import schedules
from redis_tasks.tasks.registry import registry
from tests.support.job_states import hold

TASK = "tests.dashboard.report"
TYPED = {"name": "weekly", "task": TASK, "cron": "0 4 * * 1", "args": '{"days": 30}'}


@pytest.fixture
def config(config):
    known = dict(registry)

    @task(name=TASK)
    def report(days: int): ...

    entry = {"task": TASK, "cron": "0 3 * * *", "args": {"days": 7}}
    yield config | {"SCHEDULE": {"nightly": entry}}
    registry.clear()
    registry.update(known)


def names():
    return [schedule.name for schedule in admin.schedules(search="ly")]


def test_run_now_sends_one_job_and_leads_to_it(visitor):
    page = visitor.open("schedules/", name="NIGHT")
    assert "0 3 * * *" in page.row("nightly")
    assert "03:00:00 UTC" in page.row("nightly")
    question = visitor.follow(page, "Run now")
    assert list(admin.jobs("ready")) == []
    pages = [visitor.press(question, "Run it now") for _ in ("a click", "a double click")]
    [job] = admin.jobs("ready")
    assert (job.task, job.args) == (TASK, {"days": 7})
    for page in pages:
        assert "Sent this job for schedule nightly." in page.text
        assert job.id in page.text


def test_a_schedule_shows_how_its_last_run_ended(visitor):
    assert "None known" in visitor.open("schedules/").row("nightly")
    job_id = admin.run_schedule("nightly")
    hold(1, error=OSError("disk full"))
    page = visitor.open("schedules/", name="nightly")
    assert "OSError" in page.row("nightly")
    assert job_id in visitor.follow(page, "Dead").text


def test_a_schedule_is_added_paused_resumed_and_removed(visitor_of):
    visitor = visitor_of("change")
    form = visitor.follow(visitor.open("schedules/", name="weekly"), "Add a schedule")
    for _ in ("a click", "a double click"):
        page = visitor.press(form, "Save the schedule", **TYPED)
        assert "Saved schedule weekly." in page.text
    assert "0 4 * * 1" in page.row("weekly")

    page = visitor.press(page, "Pause weekly")
    assert "Paused schedule weekly." in page.text
    assert "Paused" in page.row("weekly")
    page = visitor.press(page, "Resume weekly")
    assert "Paused" not in page.row("weekly")

    question = visitor.follow(page, "Remove")
    assert names() == ["nightly", "weekly"]
    for _ in ("a click", "a double click"):
        assert "Removed the schedule." in visitor.press(question, "Remove the schedule").text
    assert names() == ["nightly"]
    assert "Remove" not in visitor.open("schedules/", name="nightly").links


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        ({"args": "{days: 30}"}, "JSON"),
        ({"args": '{"days": "many"}'}, "days"),
        ({"task": "tests.dashboard.reprot"}, "no task is named"),
        ({"cron": "at four"}, "cron"),
        ({"every": "60"}, "either"),
        ({"timezone": "Mars/Olympus"}, "Mars/Olympus"),
        ({"name": "nightly"}, "is in the code"),
        ({"name": ""}, "name"),
    ],
)
def test_a_mistake_is_explained_and_keeps_what_was_typed(visitor, mistake, says):
    page = visitor.press(visitor.open("add-schedule/"), "Save the schedule", **TYPED | mistake)
    assert page.status == 400
    assert says in page.text.partition("Nothing was saved.")[2].partition("Any name")[0]
    assert (TYPED | mistake).items() <= page.forms["Save the schedule"][1].items()
    assert names() == ["nightly"]
    corrected = TYPED | {"every": "", "timezone": ""}
    assert "Saved schedule weekly." in visitor.press(page, "Save the schedule", **corrected).text


def test_a_schedule_is_replaced_only_on_request(visitor):
    admin.add_schedule("weekly", TASK, every=600, args={"days": 1})
    page = visitor.press(visitor.open("add-schedule/"), "Save the schedule", **TYPED)
    assert "already has this name" in page.text
    visitor.press(page, "Save the schedule", replace="yes")
    assert admin.job(admin.run_schedule("weekly")).args == {"days": 30}


def test_a_long_list_is_capped_and_can_be_filtered(visitor, monkeypatch):
    monkeypatch.setattr(schedules, "MOST_SCHEDULES", 3)
    for number in range(5):
        admin.add_schedule(f"customer {number}", TASK, every=600, args={"days": 1})
    page = visitor.open("schedules/")
    assert (len(page.rows), "the first 3 by name" in page.text) == (3, True)
    assert len(visitor.open("schedules/", name="customer 4").rows) == 1
