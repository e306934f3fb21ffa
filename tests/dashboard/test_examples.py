"""The dashboard in the example apps."""

import base64
import html
import re
import sys
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import pytest

from tests.docs.test_example_apps import EXAMPLES, Example
from tests.support.ports import HOST
from tests.support.project import environment
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def fetch():
    opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def fetch(url, form=None, **headers):
        with opener.open(Request(url, form and urlencode(form).encode(), headers)) as response:
            return response.read().decode()

    return fetch


def test_serve_prints_a_way_in_and_has_traffic_to_show(processes, fetch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-u", EXAMPLES / "serve.py"]
    serve = processes.start("serve", command, env=environment(TMPDIR=str(scratch)))
    serve.wait_for_output("Ctrl-C", timeout=120)
    url, user, password = re.search(
        r"(http\S+)\s+user: (\S+) +password: (\S+)", serve.stdout
    ).groups()

    login = fetch(url)
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', login))
    action = html.unescape(re.search(r'<form action="(.*?)"', login)[1])
    fetch(url.partition("/admin/")[0] + action, form | {"username": user, "password": password})
    wait_until(lambda: "CardDeclined" in fetch(f"{url}failures/"), "a dead job", interval=0.5)
    assert "No worker serves exports" in fetch(url)
    assert "nightly-export" in fetch(f"{url}schedules/")

    assert serve.stop() == 0
    wait_until(lambda: not serve.family(), "no process to be left")
    assert list(scratch.iterdir()) == []


def test_the_flask_newsletter_asks_for_its_password(processes, redis_server, fetch, tmp_path):
    newsletter = Example(
        processes,
        "flask_newsletter",
        ["-m", "flask", "--app", "newsletter"],
        REDIS_TASKS_URL=redis_server.url,
        FLASK_DATA_DIR=str(tmp_path),
        FLASK_DASHBOARD_PASSWORD="1234",
    )
    newsletter.serve("run", "--port", newsletter.port)

    def overview(password):
        basic = base64.b64encode(f"ada:{password}".encode()).decode()
        return fetch(f"http://{HOST}:{newsletter.port}/tasks/", Authorization=f"Basic {basic}")

    for wrong in ("", "é"):
        with pytest.raises(HTTPError, match="401"):
            overview(wrong)
    assert "Pause mail" in overview("1234")
