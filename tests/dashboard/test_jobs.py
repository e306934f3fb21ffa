"""Finding a job, and what its page and its workflow's page tell."""

import re

import pytest

from redis_tasks import admin, send
from redis_tasks.dashboard import diagram
from redis_tasks.utils.masking import MASK
from tests.support.job_states import bury, send_many

STUCK_WORKFLOW = """
    middle = group([work.prepare(n) for n in range(8)] + [fail.prepare()])
    chain(work.prepare("first"), middle, count.prepare(), report.prepare(1, 1)).delay()
"""


def test_a_search_looks_in_every_state(visitor_of, app):
    visitor = visitor_of("view")
    send("shop.tasks.work", {"key": "Order-4711"}, on_commit=False)
    send("shop.tasks.fail", {"message": "no order-4711"}, on_commit=False)
    send("shop.tasks.work", {"key": "order-4712"}, on_commit=False)
    app.burst()
    app.run("work.using(countdown=600).delay('order-4711'), work.delay('order-4711')")
    page = visitor.open("search/", q=" ORDER-4711 ")
    states = [re.search(r"(\w+) default", row)[1] for row in page.rows]
    assert sorted(states) == ["Dead", "Ready", "Scheduled", "Succeeded"]
    assert "Found 4 jobs. Looked at every job. The history of ended jobs reaches back" in page.text
    assert "No match. Looked at every job." in visitor.open("search/", q="4713").text


def test_a_long_search_goes_on_by_a_link_and_adds_up(visitor):
    send_many(120, "shop.needle")
    send_many(5000)
    page, rows = visitor.open("search/", q="needle"), []
    assert "Found 50 jobs so far. Looked at about " in page.text
    while "Search further" in page.links:
        rows, page = rows + page.rows, visitor.follow(page, "Search further")
    assert len({*rows, *page.rows}) == 120
    assert "Found 120 jobs. Looked at every job." in page.text


def test_a_search_for_an_id_or_a_link_leads_to_the_job_at_any_depth(visitor):
    job_id = send_many(2500)[-1]
    listing = visitor.open("search/", q="2499")
    while not any("n=2499" in row for row in listing.rows):
        listing = visitor.follow(listing, "Search further")
    link = re.search(rf'href="([^"]*/job/\?id={re.escape(job_id)}[^"]*)"', listing.html)[1]
    for page in (
        visitor.arrive("search/", q=f" {job_id} "),
        visitor.get(link.replace("&amp;", "&")),
    ):
        assert f"{job_id} in queue default" in page.text
        assert "Arguments n 2499" in page.text


def test_a_job_that_succeeded_tells_its_whole_story(visitor, app):
    worker = app.worker()
    job_id = app.run("succeed_at_last.delay(4711)")
    page = visitor.wait_for("Attempt 3 succeeded", "job/", id=job_id)
    assert "shop.tasks.succeed_at_last Succeeded" in page.text
    assert "Arguments order 4711" in page.text
    for attempt in (1, 2):
        line = rf"Attempt {attempt} failed [^:]*:{worker.pid} after [^:]*: try {attempt} found"
        assert re.search(line, page.text)
    assert f"Result {{'order': 4711, 'api_key': {MASK}}}" in page.text
    assert "Cancel" not in page.links
    [row] = visitor.open("jobs/", state="succeeded").rows
    assert row.startswith("shop.tasks.succeed_at_last order=4711 default 3 ")


def test_a_job_that_waits_to_retry_shows_why(visitor, app):
    job = send("shop.tasks.fail_and_wait", {})
    app.burst()
    page = visitor.open("job/", id=f" {job.id} ")
    assert re.search(r"Attempt 1 failed .* OSError: not yet Attempt 2 is due in ", page.text)


def test_a_ready_job_says_exactly_why_it_waits(visitor):
    [job_id] = send_many(1)
    for _ in ("no worker", "paused"):
        reason = admin.job(job_id).waiting.reason
        assert reason in visitor.open("job/", id=job_id).text
        admin.pause("default")


def test_a_deleted_job_and_large_arguments_are_told_as_they_are(visitor, app):
    job = send("shop.tasks.work", {"key": "x" * 10_000})
    app.burst()
    assert "the history has cut them short" in visitor.open("job/", id=job.id).text
    [dead] = bury(1)
    admin.delete(dead)
    page = visitor.open("job/", id=dead)
    assert "shop.work Deleted" in page.text
    assert "card declined" in page.text


@pytest.mark.parametrize(
    ("done", "total", "shown"), [(0.27, 1, "27%"), (1.5, 6, "1.5 of 6 25%"), (1200, None, "1,200")]
)
def test_an_untracked_job_shows_its_progress(visitor, app, done, total, shown):
    app.worker()
    job = send("shop.tasks.report", {"done": done, "total": total})
    visitor.wait_for(f"Progress {shown} Arguments", "job/", id=job.id)


class TestWithoutHistory:
    @pytest.fixture
    def config(self, config):
        return config | {"HISTORY": None}

    def test_pages_say_that_ended_jobs_arent_kept(self, visitor):
        pages = [visitor.open("job/", id="default.gone"), visitor.open("search/", q="gone")]
        for page in [*pages, visitor.open("jobs/", state="succeeded")]:
            assert "Ended jobs aren't kept" in page.text


class TestWorkflows:
    @pytest.fixture
    def dead_step(self, visitor, app):
        app.run(STUCK_WORKFLOW)
        app.burst()
        [step] = admin.jobs("dead")
        return visitor.open("job/", id=step.id)

    def test_the_page_draws_the_steps_and_their_states(self, visitor, dead_step):
        page = visitor.follow(dead_step, "a workflow")
        assert "12 steps: 1 dead, 2 scheduled, 9 succeeded" in page.text
        assert sorted(label for label in page.links if label.startswith("Stage ")) == [
            "Stage 1, shop.tasks.work: Succeeded",
            "Stage 2, shop.tasks.fail: Dead",
            "Stage 2, shop.tasks.work: 8 succeeded",
            "Stage 3, shop.tasks.count: Scheduled",
            "Stage 4, shop.tasks.report: Scheduled",
        ]
        assert page.html.count("marker-end") == 5
        assert page.rows[0].startswith("shop.tasks.fail")
        url = page.links["Stage 2, shop.tasks.work: 8 succeeded"].removesuffix("#steps")
        assert len(visitor.get(url).rows) == 8

    def test_a_dead_step_and_the_next_one_lead_to_each_other(self, visitor, dead_step):
        assert re.search(
            "Steps that wait for it .* shop.tasks.count shop.tasks.report", dead_step.text
        )
        [step] = admin.jobs("dead")
        assert step.id in visitor.follow(dead_step, "shop.tasks.count").links

    def test_deleting_a_dead_step_says_what_it_cancels(self, visitor, app, dead_step):
        cancelled = "The later steps that wait for it are cancelled"
        question = visitor.follow(dead_step, "Delete")
        assert f"{cancelled}: shop.tasks.count, shop.tasks.report." in question.text
        bury(2)
        in_bulk = visitor.open("delete-all/")
        assert f"1 of them is a workflow's step. {cancelled}." in in_bulk.text
        assert cancelled not in visitor.open("retry-all/").text

        deleted = visitor.press(question, "Delete the job")
        app.burst()
        page = visitor.follow(deleted, "a workflow")
        assert "12 steps: 1 deleted, 2 cancelled, 9 succeeded" in page.text

    def test_a_lone_job_has_none(self, visitor):
        assert "isn't a step" in visitor.open("workflow/", id=send_many(1)[0]).text


def steps(**successors):
    return [
        admin.JobInfo(name, name, "default", "ready", successors=tuple(later))
        for name, later in successors.items()
    ]


def test_a_step_is_drawn_after_all_that_it_waits_for():
    flow = steps(d="", c="d", b="c", a="bd", e="dz")
    stages = diagram.stages_of(flow)
    assert stages == {"a": 1, "e": 1, "b": 2, "c": 3, "d": 4}
    assert len(diagram.draw(flow, stages, around=1).arrows) == 5


def test_a_long_or_wide_workflow_makes_a_small_diagram():
    long = steps(**{f"s{n}": [f"s{n + 1}"] for n in range(2000)})
    boxes = diagram.draw(long, diagram.stages_of(long), around=1000).boxes
    assert [box.stage for box in boxes] == list(range(998, 998 + diagram.MOST_STAGES))
    wide = steps(**{f"s{n}": "" for n in range(2000)})
    assert len(diagram.draw(wide, diagram.stages_of(wide), around=1).boxes) == 1
