"""axe-core on every page, in both themes, on a desktop and on a phone."""

import pytest

from redis_tasks import admin
from redis_tasks.dashboard.changes import CHANGES
from redis_tasks.dashboard.pages import PAGES
from tests.support.job_states import bury, send_many
from tests.support.waiting import wait_until

TOO_WIDE = """[...document.querySelectorAll("html, .card, .scrolls:has(table)")]
    .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.outerHTML.slice(0, 200))"""
WITHOUT_A_PAGE = {"metrics", "pause", "resume", "pause-schedule", "resume-schedule"}
PARTS = 3  # On a busy machine, axe takes too long over all the pages for one test.


@pytest.fixture
def paths(serve):
    """The addresses of pages that, between them, show every part of the dashboard."""
    app = serve()
    bury(2, error=OSError("disk full"), queue="mail")
    bury(1, error=OSError("no route"), queue="mail")
    [ready] = send_many(1, queue="mail")
    long = app.run("fail.delay('Long' * 20, 'word' * 200, more=['x' * 300])")
    app.run("chain(group(map(work.prepare, 'abcde')), fail.prepare(), count.prepare()).delay()")
    app.run("redis_tasks.admin.add_schedule('nightly', fail, cron='0 3 * * *')")
    app.run("redis_tasks.admin.run_schedule('nightly')")
    app.burst("-Q", "default")
    [step] = [job.id for job in admin.jobs("dead") if job.workflow]

    app.worker("-Q", "default")
    succeeded, running = app.run("succeed_at_last.delay(1), count.delay()")
    wait_until(lambda: admin.job(succeeded).has_result and admin.job(running).progress)
    wait_until(lambda: admin.status()["workers"][0]["running"])
    admin.pause("default")
    return [
        "?done=pause&count=1&about=default",
        "?queue=mail&sort=-ready",
        "failures/",
        *(f"jobs/?state={state}" for state in ("ready", "dead", "succeeded", "cancelled")),
        "search/?q=shop",
        *(f"job/?id={job}" for job in (long, step, ready, succeeded, running, "default.gone")),
        f"workflow/?id={step}",
        "tasks/",
        "task/?name=shop.tasks.fail",
        "workers/",
        "schedules/",
        *(f"{change}/?id={step}" for change in ("retry", "delete")),
        f"cancel/?id={ready}",
        "retry-all/",
        "delete-all/",
        "purge/?queue=mail",
        *(f"{change}/?name=nightly" for change in ("run", "remove-schedule")),
        "add-schedule/",
        "tasks/?span=year",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_passes_axe_and_fits_the_screen(browser, paths, scheme, width, part):
    covered = {path.partition("?")[0].rstrip("/") for path in paths}
    assert covered == {*PAGES, *CHANGES} - WITHOUT_A_PAGE
    root, faults = browser.current_url, []
    browser.emulate(width, 800, scheme)
    for path in paths[part::PARTS]:
        browser.get(root + path)
        assert browser.title.endswith("Background jobs"), path
        found = browser.violations() + browser.evaluate(TOO_WIDE)
        faults += [f"/{path}: {fault}" for fault in found]
    assert not faults, "\n".join(faults)


def test_a_phones_first_screen_leads_with_what_is_wrong(browser, serve):
    serve()
    send_many(1, queue="mail")
    admin.pause("default")
    browser.emulate(360, 640)
    browser.refresh()
    assert "No worker serves mail" in browser.find("#problems").text
    assert "default is paused" in browser.find("#problems").text
    bottom = "document.getElementById('problems').getBoundingClientRect().bottom"
    assert browser.evaluate(f"{bottom} < innerHeight")
