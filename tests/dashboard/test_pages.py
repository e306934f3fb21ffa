"""What the pages say about real jobs, run by real workers."""

import re

import pytest

from redis_tasks import admin, send
from redis_tasks.utils.masking import MASK
from tests.support.waiting import wait_until

SECTIONS = ["Overview", "Failures", "Jobs", "Tasks", "Workers", "Schedules"]


def test_every_section_opens_on_an_empty_redis(visitor_of):
    visitor = visitor_of("change")
    overview = visitor.open()
    for section in [*SECTIONS, "Last day", "default"]:
        page = visitor.follow(overview, section)
        assert (page.status, page.headers["Cache-Control"]) == (200, "no-store")
        assert "default-src 'self'" in page.headers["Content-Security-Policy"]


def test_a_queue_with_jobs_and_no_worker_stands_out(visitor, app):
    app.worker("-Q", "default")
    for key in range(3):
        send("shop.tasks.work", {"key": key}, queue="mail")
    page = visitor.open()
    assert "No worker serves mail , which holds 3 jobs" in page.text
    assert page.rows[0].startswith("mail No worker 3 ")
    assert page.rows[1] == "default 0 0 s 0 0 0 1 Pause"
    assert [row.split()[0] for row in visitor.open(queue=" Mail").rows] == ["mail"]


def test_an_unreadable_queue_hides_no_other(visitor, redis_server):
    send("shop.tasks.work", {"key": 1}, queue="mail")
    redis_server.client.set("{rt:default}:ready", "a string")
    page = visitor.open()
    assert "default can't be read" in page.text
    assert page.row("mail").startswith("mail No worker 1 ")


def test_runs_show_in_the_charts_and_by_task(visitor, app):
    for key in range(5):
        send("shop.tasks.work", {"key": key, "seconds": 0.02})
    send("shop.tasks.fail", {})
    app.burst()
    for span, step in (("hour", "minute"), ("day", "15 min")):
        overview = visitor.open(span=span)
        assert f"Throughput per {step} 5 succeeded" in overview.text
        assert f"Failures per {step} 1 failed" in overview.text
        assert 'class="bar"' in overview.html
        tasks = visitor.open("tasks/", span=span)
        assert tasks.rows[0].startswith("shop.tasks.work default 5 0 ")
        assert tasks.rows[1].startswith("shop.tasks.fail default 0 1 ")


def test_failures_are_grouped_and_lead_to_the_traceback(visitor, app):
    for number in range(3):
        send("shop.tasks.fail", {"kind": "Declined", "message": f"card {number}"})
    send("shop.tasks.fail", {"kind": "Declined2"})
    job = send("shop.tasks.keep_failing", {"order": 7})
    app.worker("-t", "1")
    wait_until(lambda: admin.count_dead() == 5, "all to be dead")

    page = visitor.open("failures/")
    assert len(page.rows) == 3
    assert page.rows[0].startswith("shop.tasks.fail Declined card 2 default 3 ")
    assert len(visitor.follow(page, "3").rows) == 3

    page = visitor.follow(page, "LookupError try 3 found nothing")
    assert job.id in page.text
    assert "Arguments order 7" in page.text
    for attempt in (1, 2, 3):
        assert f"Attempt {attempt} failed" in page.text
        assert f"LookupError: try {attempt} found nothing" in page.text
    assert "in keep_failing raise LookupError" in page.text


def test_a_job_that_waits_to_retry_shows_why(visitor, app):
    job = send("shop.tasks.fail_and_wait", {})
    app.burst()
    page = visitor.open("job/", id=f" {job.id} ")
    assert re.search(r"Attempt 1 failed .* OSError: not yet Attempt 2 is due in ", page.text)


def test_a_worker_shows_what_it_runs_and_how_far_that_is(visitor, app):
    worker = app.worker()
    job_id = app.run("count.delay()")
    app.ledger.wait_for("reported")
    page = wait_until(lambda: (page := visitor.open("workers/")).rows and page, "a running job")
    assert f"pid {worker.pid} Serves default" in page.text
    assert job_id in page.row("shop.tasks.count")
    wait_until(lambda: "counting 3 of 10" in visitor.follow(page, "shop.tasks.count").text)


def test_scheduled_jobs_say_when_they_are_due(visitor, app):
    app.run("work.using(countdown=7230).delay('later')")
    [row] = visitor.open("jobs/", state=" Scheduled ").rows
    assert row.startswith("shop.tasks.work key='later'")
    assert " in 2 h" in row


def test_jobs_come_in_pages_and_can_be_filtered(visitor):
    for key in range(60):
        send("shop.tasks.work" if key != 55 else "shop.tasks.rare", {"key": key})
    page, rows = visitor.open("jobs/"), []
    assert len(page.rows) <= 50
    while "Next page" in page.links:
        rows, page = rows + page.rows, visitor.follow(page, "Next page")
    assert [row.split()[1] for row in rows + page.rows] == [f"key={key}" for key in range(60)]
    assert len(visitor.open("jobs/", task="shop.tasks.rare").rows) == 1


def test_users_text_stays_text_and_secrets_stay_hidden(visitor, app, redis_server):
    markup, secret = '"><marquee>{{ 7 * 7 }}</marquee>', "hunter2hunter2"
    arguments = {"kind": markup, "message": f"{markup} refused {secret}", "password": secret}
    send("shop.tasks.fail", arguments | {markup: markup})
    redis_server.client.lpush("{rt:default}:ready", markup.encode() + b"\xff")
    app.burst()
    send(markup, arguments)

    pages = [visitor.open(), visitor.open("failures/"), visitor.open("failures/", task=markup)]
    pages += [visitor.open("jobs/", state=state) for state in ("ready", "dead")]
    for job in [*admin.jobs("dead"), *admin.jobs("ready")]:
        pages += [visitor.open(path, id=job.id) for path in ("job/", "cancel/")]
    for page in pages:
        assert page.status == 200
        assert "marquee" not in page.tags
        assert secret not in page.html
    assert f"{markup} refused {MASK}" in pages[1].text


@pytest.mark.parametrize(
    ("path", "query", "status", "says"),
    [
        ("nowhere/", {}, 404, "No such page"),
        ("", {"queue": "nowhere"}, 404, "No such queue"),
        ("", {"span": "year"}, 400, "hour"),
        ("jobs/", {"state": "asleep"}, 400, "must be one of"),
        ("jobs/", {"after": "nonsense"}, 400, "can't be done"),
        ("jobs/", {"queue": "a{b"}, 400, "queue"),
        ("job/", {}, 400, "has no id"),
        ("job/", {"id": "default.gone"}, 404, "Job not found"),
        ("retry/", {"id": "default.gone"}, 404, "No such dead job"),
        ("delete-all/", {}, 404, "No dead jobs match"),
        ("cancel/", {}, 400, "has no id"),
        ("run/", {"name": "nothing"}, 404, "No such schedule"),
    ],
)
def test_a_wrong_address_is_explained(visitor, path, query, status, says):
    page = visitor.open(path, **query)
    assert (page.status, says in page.text) == (status, True), page.text


class TestWithAPassword:
    @pytest.fixture
    def redis_server(self, start_redis):
        return start_redis(requirepass="hunter2")

    def test_pages_say_that_redis_is_down_and_keep_the_password(self, visitor_of, redis_server):
        visitor = visitor_of("change")
        overview = visitor.open()
        redis_server.stop()
        pages = [visitor.follow(overview, section) for section in SECTIONS]
        for page in [*pages, visitor.press(overview, "Pause default")]:
            assert page.status == 503
            assert f"Redis is unavailable Redis at 127.0.0.1:{redis_server.port}" in page.text
            assert "hunter2" not in page.html + overview.html
