"""What the pages say about real jobs, run by real workers."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from redis_tasks import admin, send
from redis_tasks.utils.masking import MASK
from tests.support.job_states import bury, send_many
from tests.support.waiting import wait_until

SECTIONS = ["Overview", "Failures", "Jobs", "Tasks", "Workers", "Schedules"]


def test_every_section_opens_on_an_empty_redis(visitor_of):
    visitor = visitor_of("change")
    overview = visitor.open()
    for section in [*SECTIONS, "Last day", "default"]:
        page = visitor.follow(overview, section)
        assert (page.status, page.headers["Cache-Control"]) == (200, "no-store")
        assert "default-src 'self'" in page.headers["Content-Security-Policy"]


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
        assert tasks.rows[0].startswith("shop.tasks.work default 5 0 0 ")
        assert tasks.rows[1].startswith("shop.tasks.fail default 0 1 1 ")


def test_failures_are_grouped_and_lead_to_the_traceback(visitor, app):
    for number in range(3):
        send("shop.tasks.fail", {"kind": "Declined", "message": f"card {number}"})
    send("shop.tasks.fail", {"kind": "Declined2"})
    job = send("shop.tasks.keep_failing", {"order": 7})
    app.worker("-t", "1")
    wait_until(lambda: admin.count_dead() == 5, "all to be dead")

    page = visitor.open("failures/")
    assert len(page.rows) == 3
    assert page.rows[0].startswith("shop.tasks.fail Declined ")
    assert " default 3 " in page.rows[0]
    assert len(visitor.follow(page, "3").rows) == 3

    page = visitor.follow(page, "LookupError try 3 found nothing")
    assert job.id in page.text
    assert "Arguments order 7" in page.text
    for attempt in (1, 2, 3):
        assert f"Attempt {attempt} failed" in page.text
        assert f"LookupError: try {attempt} found nothing" in page.text
    assert "in keep_failing raise LookupError" in page.text


def test_a_failure_group_shows_its_mix_of_messages(visitor):
    bury(30, error=OSError("disk full"))
    bury(29, error=OSError("no route"))
    bury(1, error=OSError("password=hunter2"))
    [row] = visitor.open("failures/").rows
    times = "\N{MULTIPLICATION SIGN}"
    mix = f"29{times} no route 20{times} disk full 1{times} password={MASK} among the newest 50"
    assert f"OSError {mix} default 60 " in row


def test_each_message_of_a_mix_is_masked_with_its_own_jobs_secrets(visitor, app):
    for number in range(4):
        secret = f"hunter{number}hunter"
        send("shop.tasks.fail", {"message": f"{secret} refused for {number}", "card_token": secret})
    app.burst()
    for page in (visitor.open("failures/"), visitor.open("task/", name="shop.tasks.fail")):
        assert page.text.count(f"{MASK} refused for") == 3
        assert "and 1 other message " in page.text
        assert "hunter" not in page.html


def test_failed_attempts_and_dead_jobs_are_told_apart(visitor, app):
    send("shop.tasks.keep_failing", {"order": 7})
    app.worker()
    visitor.wait_for("shop.tasks.keep_failing default 0 3 1 ", "tasks/")
    page = visitor.open("tasks/")
    assert "3" not in page.links
    assert "1 dead job," in visitor.follow(page, "1").text

    page = visitor.follow(page, "shop.tasks.keep_failing")
    assert "Attempts 3 Of which failed 100% Mean run " in page.text
    assert "Dead now 1 " in page.text
    assert "Failures per 5 min 3 failed attempts" in page.text
    assert "Run time, p95 per 2 h at worst " in visitor.follow(page, "Last day").text


def test_tables_sort_by_their_headings(visitor):
    for queue, count in (("a", 2), ("B", 10), ("c", 1)):
        send_many(count, queue=queue)
    page = visitor.open(span="day")
    for heading, order, names in [
        ("Ready", "descending", "B a c default"),
        ("Ready", "ascending", "default c a B"),
        ("Queue", "ascending", "a B c default"),
    ]:
        page = visitor.follow(page, heading)
        assert [row.split()[0] for row in page.rows] == names.split()
        assert re.findall(r'aria-sort="(\w+)"><a [^>]*>(\w+)', page.html) == [(order, heading)]
    assert "per 15 min" in page.text
    assert visitor.press(page, "Pause c").rows[0].startswith("a ")
    assert visitor.open(sort="nonsense").status == 200


def test_a_long_table_is_sorted_and_then_capped(visitor):
    for number in range(60):
        send_many(1 + (number == 59), queue=f"q{number:02}")
    page = visitor.open(sort="-ready")
    assert (len(page.rows), page.rows[0].split()[0]) == (50, "q59")
    assert "The first 50 of 61." in page.text
    assert "58 more queues have no worker" in page.text
    assert len(visitor.follow(page, "Show more").rows) == 61


@pytest.mark.parametrize(
    ("path", "query"), [("", {}), ("workers/", {}), ("tasks/", {}), ("jobs/", {"state": "running"})]
)
def test_an_empty_page_gives_the_command_to_run(visitor_of, path, query):
    page = visitor_of("view").open(path, **query)
    assert admin.command_names()[0] in page.text


def test_metrics_need_no_worker(visitor_of):
    visitor = visitor_of("view")
    send_many(3, on_commit=False)
    page = visitor.open("metrics/")
    assert page.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    families = text_string_to_metric_families(page.html)
    samples = [sample for family in families for sample in family.samples]
    assert any(s.labels.get("queue") == "default" and s.value == 3 for s in samples)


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
        change = "delete/" if job.state == "dead" else "cancel/"
        pages += [visitor.open(path, id=job.id) for path in ("job/", change)]
    pages += [visitor.open("search/", q=markup), visitor.open("task/", name=markup)]
    pages += [visitor.open("schedules/", name=markup), visitor.open("add-schedule/", args=markup)]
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
        ("jobs/", {"state": "asleep"}, 400, "the state must be"),
        ("jobs/", {"after": "nonsense"}, 400, "can't be done"),
        ("jobs/", {"queue": "a{b"}, 400, "queue"),
        ("job/", {}, 400, "has no id"),
        ("job/", {"id": "default.gone"}, 404, "Job not found"),
        ("retry/", {"id": "default.gone"}, 404, "No such dead job"),
        ("delete-all/", {}, 404, "No dead jobs match"),
        ("workflow/", {"id": "default.gone"}, 404, "Job not found"),
        ("task/", {}, 400, "has no name"),
        ("task/", {"name": "shop.work", "span": "year"}, 400, "hour"),
        ("search/", {"q": "x", "after": "nonsense"}, 400, "can't be done"),
        ("search/", {"q": "x", "looked": "-1"}, 400, "whole number"),
        ("purge/", {"queue": "default"}, 404, "Nothing to purge"),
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
