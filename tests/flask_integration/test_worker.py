"""Under Flask, children load the app as the `flask` command did, and each job has a context."""

import sys

import pytest

from tests.support.sources import program

SHOW_NAME = """
    from flask import current_app

    @task
    def show():
        ledger.record("shop", current_app.config["SHOP_NAME"])
"""

FACTORY = program(__file__, "factory")

SCRIPT = """
    from flask.cli import FlaskGroup
    from factory import build

    cli = FlaskGroup(create_app=lambda: build("script"))

    if __name__ == "__main__":
        cli()
"""


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["-m", "flask", "--app", "instance"], "instance"),
        (["-m", "flask", "--app", "factory:build('argument')"], "argument"),
        (["-m", "flask", "--env-file", "shop.env"], "dotenv"),
        (["script.py"], "script"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_way_to_name_the_app_reaches_the_children(project, command, name):
    files = {
        "factory.py": FACTORY,
        "instance.py": "from factory import build\napp = build('instance')",
        "shop.env": "FLASK_APP=factory:build\nSHOP_NAME=dotenv",
        "script.py": SCRIPT,
    }
    app = project(SHOW_NAME, "flask", files=files)
    app.run("show.delay()")
    worker = app.start("worker", [sys.executable, *command, "worker", "--burst"])
    assert worker.wait() == 0
    assert app.ledger.keys("shop") == [name]


@pytest.mark.parametrize("name", ["use_g", "use_g_async"])
@pytest.mark.smoke
def test_each_job_has_an_app_context_of_its_own(project, name):
    source = program(__file__, "app_context")
    files = {
        "app.py": program(__file__, "app_context_app"),
        "factory.py": FACTORY,
    }
    app = project(source, "flask", files=files)
    app.run(f"[{name}.delay(n) for n in range(3)]")
    app.burst("-t", "1")
    assert [event.data["value"] for event in app.ledger.events("found")] == [None] * 3
    teardowns = {event.key: event.data["error"] for event in app.ledger.events("teardown")}
    assert teardowns == {0: None, 1: "ValueError", 2: None}
