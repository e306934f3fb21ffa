"""The examples in the README and the docs run, with a real worker on a real Redis."""

import os
import re
import sys
import sysconfig
from pathlib import Path

import django
import pytest

from tests.docs.pages import PAGES, TASKS, read_examples
from tests.support.project import SnippetError
from tests.support.waiting import wait_until

ANY_REDIS_URL = re.compile(r"""\b(rediss?(\+\w+)?|unix)://[^"'\s]*""")


def all_examples():
    for page in PAGES:
        try:
            examples = read_examples(page)
        except (SyntaxError, AssertionError) as error:  # fails this page, not the collection
            examples = [error]
        for number, example in enumerate(examples, 1):
            yield pytest.param(example, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("example", list(all_examples()))
def test_examples(example, project, redis_server):
    if isinstance(example, Exception):
        raise example
    if "django6" in example.switches and django.VERSION < (6,):
        pytest.skip("django.tasks needs Django 6.0")
    app = build(example, project, redis_server.url)
    worker = None if "no-worker" in example.switches else app.worker()

    app.run("from tests.support.waiting import wait_until")
    for step in example.steps:
        take(step, app, redis_server.url)
    if tests := [name for name in example.files if Path(name).name.startswith("test_")]:
        settings = ["--ds=config"] if example.front_end == "django" else []
        succeed(app, [sys.executable, "-m", "pytest", *settings, *tests])

    if worker:
        wait_until(lambda: not total(app, "ready", "running"), "the jobs to end")
        assert "put off" not in worker.output, "the worker doesn't know a task"
        assert "dead-ok" in example.switches or not total(app, "dead"), worker.output
        assert worker.stop() == 0


def build(example, project, url):
    files = {name: ANY_REDIS_URL.sub(url, code) for name, code in example.files.items()}
    settings = files.pop("settings.py", "")
    app = project("", example.front_end, config=settings, files={TASKS: "", **files})
    path = os.pathsep.join([sysconfig.get_path("scripts"), app.env["PATH"]])
    app.env |= {"REDIS_TASKS_URL": url, "PATH": path}
    if example.front_end == "django":
        app.migrate()
    return app


def take(step, app, url):
    source = ANY_REDIS_URL.sub(url, step.source)
    if step.is_command:
        succeed(app, ["bash", "-ec", source])
    elif step.raises:
        with pytest.raises(SnippetError) as raised:
            app.run(source)
        assert raised.value.type == step.raises, raised.value
    else:
        app.run(f"{source}None")  # so that no value has to fit JSON


def succeed(app, command):
    process = app.start("command", command)
    assert process.wait(timeout=90) == 0, process.output


def total(app, *states):
    queues = app.json("status")["queues"].values()
    return sum(counts[state] for counts in queues for state in states)
