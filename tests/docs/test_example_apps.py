"""The example apps, from an HTTP request to the job's result."""

import http.client
import json
import os
import shutil
import sys
import urllib.parse

import pytest

from tests.support.ports import HOST, free_port, is_listening
from tests.support.project import ROOT, environment
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"


class Example:
    def __init__(self, processes, name, command, **variables):
        self._processes = processes
        self._command = [sys.executable, *command]
        self._options = {"cwd": EXAMPLES / name, "env": environment(**variables)}
        self.port = free_port()

    def start(self, *arguments):
        return self._processes.start(arguments[0], [*self._command, *arguments], **self._options)

    def serve(self, *arguments):
        self.start(*arguments)
        wait_until(lambda: is_listening(self.port), "the web server")

    def call(self, method, path, **form):
        web = http.client.HTTPConnection(HOST, self.port)
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        web.request(method, path, urllib.parse.urlencode(form), headers)
        with web.getresponse() as response:
            return response.status, json.load(response)


def recipients(directory):
    lines = [line for path in directory.glob("mail/*") for line in path.read_text().splitlines()]
    return sorted(line.removeprefix("To: ") for line in lines if line.startswith("To: "))


def test_the_django_shop(processes, redis_server, tmp_path):
    variables = {"REDIS_TASKS_URL": redis_server.url, "SHOP_DATA_DIR": str(tmp_path)}
    shop = Example(processes, "django_shop", ["manage.py"], **variables)
    assert shop.start("makemigrations", "--check").wait() == 0
    assert shop.start("migrate").wait() == 0
    shop.serve("runserver", "--noreload", f"{HOST}:{shop.port}")

    for name, product in [("ada", "tea"), ("ada", "cup"), ("bo", "tea"), ("no body", "tea")]:
        status, _ = shop.call(
            "POST", "/orders/", email=f"{name}@example.com", product=product, cents=300
        )
        assert status == (400 if name == "no body" else 201)
    _, report = shop.call("POST", "/reports/")
    assert shop.call("GET", report["url"]) == (200, {"runs": 0, "sales": None})
    assert recipients(tmp_path) == []
    assert shop.call("POST", "/orders/1/delivered/") == shop.call("POST", "/orders/1/delivered/")

    assert shop.start("runworker", "--burst").wait() == 0
    assert recipients(tmp_path) == ["ada@example.com", "bo@example.com"]
    assert shop.call("GET", report["url"]) == (200, {"runs": 1, "sales": {"tea": 600, "cup": 300}})


def test_the_flask_newsletter(processes, redis_server, tmp_path):
    variables = {"REDIS_TASKS_URL": redis_server.url, "FLASK_DATA_DIR": str(tmp_path)}
    command = ["-m", "flask", "--app", "newsletter"]
    newsletter = Example(processes, "flask_newsletter", command, **variables)
    assert newsletter.start("init-db").wait() == 0
    newsletter.serve("run", "--port", newsletter.port)

    emails = ["ada@example.com", "bo@example.com", "cy@example.org"]
    statuses = [
        newsletter.call("POST", "/subscribers/", email=email)[0]
        for email in [*emails, emails[0], "nonsense"]
    ]
    assert statuses == [201, 201, 201, 409, 400]
    _, report = newsletter.call("POST", "/reports/")
    assert newsletter.call("GET", report["url"]) == (200, {"domains": None})

    assert newsletter.start("worker", "--burst").wait() == 0
    assert recipients(tmp_path) == emails
    domains = {"example.com": 2, "example.org": 1}
    assert newsletter.call("GET", report["url"]) == (200, {"domains": domains})

    assert newsletter.call("POST", "/bounces/", email=emails[0])[0] == 202
    assert newsletter.start("worker", "--burst").wait() == 0
    assert newsletter.call("POST", "/subscribers/", email=emails[0])[0] == 201


@pytest.mark.parametrize("server", ["redis-server", "fakeredis"])
def test_the_demo_says_which_server_it_uses(processes, request, tmp_path, server):
    if server == "redis-server":
        request.getfixturevalue("redis_server")  # skips the test where there is none
        os.symlink(shutil.which("redis-server"), tmp_path / "redis-server")
    command = [sys.executable, EXAMPLES / "demo.py"]
    demo = processes.start("demo", command, env=environment(PATH=str(tmp_path)))
    assert demo.wait(timeout=120) == 0
    assert f"starting {server}" in demo.stdout.splitlines()[0].lower()
    assert "worker stopped" in demo.stdout
    assert demo.stdout.endswith("The job finished, and it ran once.\n")
    wait_until(lambda: not demo.family(), "no process to be left")
