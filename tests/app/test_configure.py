"""`configure()` and `--url` never take the place of a framework's integration."""

import sys
import textwrap

import pytest

from tests.support.front_ends import FRONT_ENDS, REDIS_TASKS_COMMAND
from tests.support.ports import NO_REDIS_URL
from tests.support.project import SnippetError

CONFIGURE = f"import redis_tasks; redis_tasks.configure(url={NO_REDIS_URL!r})\n"
SENDERS = {
    "django": """
        from django.db import transaction

        @task
        def send_some():
            with transaction.atomic():
                work.delay("rolled back")
                transaction.set_rollback(True)
            work.delay("sent")
    """,
    "flask": """
        from flask import g

        @task
        def send_some():
            g.key = "sent"
            work.delay(g.key)
    """,
}


def boot(framework):
    return textwrap.dedent(FRONT_ENDS[framework].boot)


@pytest.mark.parametrize(
    ("framework", "script", "config"),
    [
        ("django", boot("django") + CONFIGURE, ""),
        ("django", boot("django"), CONFIGURE),
        ("django", boot("django") + CONFIGURE, "INSTALLED_APPS = []"),
        ("flask", boot("flask") + CONFIGURE, ""),
        ("flask", CONFIGURE + boot("flask"), ""),
    ],
    ids=["after Django", "in settings", "not installed", "after Flask", "before Flask"],
)
def test_configure_is_refused_beside_a_framework(project, framework, script, config):
    app = project("", framework, config=config, URL=NO_REDIS_URL)
    process = app.start("script", [sys.executable, "-c", script])
    assert process.wait() == 1
    last = process.stderr.splitlines()[-1]
    assert "ConfigurationError: configure()" in last and "REDIS_TASKS" in last


def test_configure_may_be_called_again_without_a_framework(project):
    app = project()
    app.run("import django.conf, flask; redis_tasks.configure(prefix='again'); work.delay(1)")
    assert app.json("status", "--prefix", "again")["queues"]["default"]["ready"] == 1


@pytest.mark.parametrize("framework", SENDERS)
def test_the_url_flag_keeps_the_framework(project, redis_server, framework):
    module = boot(framework).replace("app.app_context().push()", "") + "import shop.tasks"
    app = project(
        SENDERS[framework], framework, files={"boot.py": module}, URL=NO_REDIS_URL, OUTBOX=False
    )
    for words in (["send", "shop.tasks.send_some", "-A", "boot"], ["worker", "boot", "--burst"]):
        command = [REDIS_TASKS_COMMAND, *words, "--url", redis_server.url]
        assert app.start("command", command).wait() == 0
    assert app.ledger.keys("end") == ["sent"]


@pytest.mark.parametrize("words", ["-A shop.tasks worker", "worker --app shop.tasks"])
def test_the_app_flag_may_come_before_or_after_the_subcommand(project, words):
    app = project()
    app.run("work.delay(1)")
    assert app.start("command", [REDIS_TASKS_COMMAND, *words.split(), "--burst"]).wait() == 0
    assert app.ledger.keys("end") == [1]


def test_url_and_prefix_may_come_before_the_subcommand(project, redis_server):
    app = project(URL=NO_REDIS_URL)
    flags = "--url", redis_server.url, "--prefix", "early"
    assert app.start("command", [REDIS_TASKS_COMMAND, *flags, "send", "a", "-Q", "q"]).wait() == 0
    assert redis_server.client.llen("{early:q}:ready") == 1


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["worker"], "error: name at least one MODULE"),
        (["-A", "", "status"], "error: there is no module ''"),
        (["worker", ".tasks"], "error: there is no module '.tasks'"),
    ],
)
def test_a_missing_module_is_reported(project, words, problem):
    process = project().start("command", [REDIS_TASKS_COMMAND, *words])
    assert process.wait() != 0
    assert problem in process.stderr.splitlines()[-1]


def test_configure_before_django_is_imported_is_refused(project):
    with pytest.raises(SnippetError, match="Django would ignore its settings"):
        project().run("import django_integration")
