"""The dashboard in Chromium, served by each framework's own server."""

import sys

import pytest
from selenium.webdriver.common.by import By

from tests.conftest import _skip_if_missing
from tests.dashboard.browser import Browser
from tests.dashboard.conftest import DJANGO_ROOT, TASKS
from tests.support.ports import HOST, free_port, is_listening
from tests.support.sources import combine
from tests.support.waiting import wait_until

DJANGO_CONFIG = """
    from tests.settings import INSTALLED_APPS, MIDDLEWARE, PASSWORD_HASHERS, TEMPLATES
    INSTALLED_APPS = [*INSTALLED_APPS, "shop"]
    DEBUG, ROOT_URLCONF, STATIC_URL = True, "tests.urls", "/static/"
"""
FLASK_SITE = """
    from app import create_app
    from flask_integration import dashboard

    app = create_app()
    app.register_blueprint(dashboard(authorize=lambda: True), url_prefix="/tasks")
"""
# This makes the page's timer ten times as fast, and counts its rounds.
QUICK_REFRESH = """
    const original = window.setTimeout;
    window.rounds = 0;
    window.setTimeout = (callback, ms, ...rest) => {
        if (callback.name !== "keepFresh") return original(callback, ms, ...rest);
        window.rounds += 1;
        return original(callback, ms / 10);
    };
"""
# So that a bulk change takes several requests, however fast the machine is.
SHORT_SLICES = """
    from redis_tasks.dashboard import changes
    changes.SLICE_SECONDS = 0
"""


@pytest.fixture(scope="module")
def chromium():
    with _skip_if_missing():
        browser = Browser()
    with browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.emulate(1280, 800)
    chromium.get_log("browser")
    yield chromium
    chromium.get("about:blank")


@pytest.fixture
def serve(project, browser):
    """Starts an app's web server, and opens its dashboard."""

    def serve(front_end):
        port, source = free_port(), combine(TASKS, SHORT_SLICES)
        if front_end == "flask":
            app = project(source, "flask", files={"web.py": FLASK_SITE})
            app.start("web", [sys.executable, "-m", "flask", "--app", "web", "run", "--port", port])
        else:
            app = project(
                source, "django", config=DJANGO_CONFIG, files={"shop/admin.py": "import shop.tasks"}
            )
            app.migrate()
            app.run("from django.contrib.auth.models import User")
            app.run("User.objects.create_superuser('ada', password='for tests').pk")
            app.start(
                "web", [sys.executable, "manage.py", "runserver", "--noreload", f"{HOST}:{port}"]
            )
        wait_until(lambda: is_listening(port), "the web server")
        browser.get(f"http://{HOST}:{port}{'/tasks' if front_end == 'flask' else DJANGO_ROOT}")
        if front_end == "django":
            browser.find_element(By.NAME, "username").send_keys("ada")
            browser.find_element(By.NAME, "password").send_keys("for tests\n")
        browser.wait_for("Throughput")
        return app

    return serve


def is_dark(browser):
    colour = browser.evaluate("getComputedStyle(document.body).backgroundColor")
    return int(colour.removeprefix("rgb(").split(",")[0]) < 128


@pytest.mark.parametrize("front_end", ["django", "flask"])
def test_an_operator_sees_failures_appear_and_retries_them(browser, serve, front_end):
    app = serve(front_end)
    browser.evaluate("window.neverReloaded = true")
    app.run("enqueue_many(fail.prepare(message='<img src=x>') for _ in range(450))")
    app.burst("-l", "critical")
    browser.wait_for("Dead 450")
    browser.wait_for("ValueError <img src=x>")
    assert browser.evaluate("window.neverReloaded")

    browser.press("Retry")
    browser.wait_for("Retry 450 dead jobs?")
    browser.press("Retry 450 dead jobs")
    browser.wait_for("Retried 450 jobs.")
    browser.wait_for("No worker serves default, which holds 450 jobs.")
    browser.press("Pause default")
    browser.wait_for("Paused the queue.")
    assert {"ready": 450, "dead": 0, "paused": True}.items() <= app.counts().items()
    assert [line for line in browser.get_log("browser") if "favicon" not in line["message"]] == []

    if front_end == "django":
        browser.delete_all_cookies()
        browser.wait_for("Signed out")


def test_the_page_follows_redis_down_and_up_unless_frozen(browser, serve, redis_server):
    serve("flask")
    browser.execute_script(QUICK_REFRESH)
    redis_server.stop()
    browser.wait_for("Redis is unavailable")
    browser.press("Live")
    redis_server.start()
    rounds = browser.evaluate("rounds")

    def three_more_rounds():
        done = browser.evaluate("rounds") >= rounds + 3
        assert "Redis is unavailable" in browser.text()
        return done

    wait_until(three_more_rounds, "the page to pass up three refreshes")
    browser.press("Frozen")
    browser.wait_for("Throughput")


def test_a_refresh_keeps_what_was_typed(browser, serve):
    app = serve("flask")
    browser.press("Jobs")
    browser.wait_for("No ready jobs")
    browser.evaluate("document.querySelector('[name=task]').value = 'half a na'")
    app.run("work.delay(1)")
    browser.wait_for("shop.tasks.work")
    assert browser.evaluate("document.querySelector('[name=task]').value") == "half a na"


def test_both_themes_and_a_phone(browser, serve):
    app = serve("flask")
    assert not is_dark(browser)
    browser.emulate(360, 740, "dark")
    assert is_dark(browser)
    browser.press("Switch between light and dark")
    browser.refresh()
    assert not is_dark(browser)

    job_id = app.run("fail.delay('Long' * 20, 'word' * 200, more=['x' * 300])")
    app.burst()
    root = browser.current_url
    for path in ["", "failures/", "jobs/?state=dead", "tasks/", f"job/?id={job_id}", "retry-all/"]:
        browser.get(root + path)
        too_wide = "[...document.querySelectorAll('html, .card, div.scrolls')].filter("
        assert browser.evaluate(too_wide + "(box) => box.scrollWidth > box.clientWidth)") == [], (
            path
        )
