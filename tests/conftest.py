"""Fixtures over tests/support, whose modules say how to use what they return.

The folders of tests/ mirror the packages of the source. CONTRIBUTING.md lists the others.

A test whose server or package isn't installed is skipped: it raises `MissingProgram`, or calls
`pytest.importorskip`. If REQUIRE_SERVERS is set, a missing server fails the test, and a missing
package of the `stacks` extra fails the whole run.
"""

import collections
import contextlib
import importlib.metadata
import itertools
import os
import tomllib
from argparse import ArgumentParser
from typing import NamedTuple

import pytest
from packaging.requirements import Requirement

from redis_tasks import cli
from redis_tasks.admin import listing, lookup
from redis_tasks.app.application import App, activate, current_app
from redis_tasks.app.framework import Framework
from redis_tasks.tasks.registry import registry
from tests.support.front_ends import FRONT_ENDS
from tests.support.job_control import source_for
from tests.support.mariadb import MariaDBServer
from tests.support.ports import NO_REDIS_URL
from tests.support.postgres import PostgresServer
from tests.support.processes import MissingProgram, Processes
from tests.support.project import ROOT, Project
from tests.support.redis_server import RedisServer
from tests.support.relay import Relay
from tests.support.waiting import PATIENCE

os.environ["REDIS_TASKS_URL"] = NO_REDIS_URL

collect_ignore_glob = ["*/programs"]  # tests read these files as text

_REPORTED_CHARACTERS = 6000
_SLOW_FIXTURES = {"project", "postgres", "mariadb", "pgbouncer", "chromium"}


@contextlib.contextmanager
def _skip_if_missing():
    try:
        yield
    except MissingProgram as missing:
        if os.environ.get("REQUIRE_SERVERS"):
            raise
        pytest.skip(str(missing))


def pytest_sessionstart():
    if not os.environ.get("REQUIRE_SERVERS"):
        return
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["optional-dependencies"]["stacks"]):
        if not any(importlib.metadata.distributions(name=requirement.name)):
            raise pytest.UsageError(
                f"REQUIRE_SERVERS is set, but {requirement.name} isn't installed: "
                "run `make test EXTRAS=dev+stacks`"
            )


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` selects by them.
def pytest_collection_modifyitems(items):
    """A test that uses an app on disk, a database server or a browser is slow, unless `smoke`."""
    for item in items:
        if _SLOW_FIXTURES.intersection(item.fixturenames) and not item.get_closest_marker("smoke"):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with _skip_if_missing():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with _skip_if_missing():
        return (yield)


@pytest.fixture
def processes(tmp_path):
    """Owns the test's processes: ends them afterwards, and shows their output on a failure."""
    with Processes(tmp_path / "processes") as processes:
        yield processes


@pytest.fixture
def start_redis(processes):
    """`start_redis(**config)` returns another running `RedisServer`."""
    with contextlib.ExitStack() as stack:

        def start(**config):
            with _skip_if_missing():
                server = RedisServer(processes, **config)
            stack.callback(server.client.close)
            return server.start()

        yield start


@pytest.fixture
def redis_server(start_redis):
    """An empty server of this test's own."""
    return start_redis()


@pytest.fixture
def start_relay():
    """`start_relay(port)` returns another `Relay`."""
    with contextlib.ExitStack() as stack:
        yield lambda port: stack.enter_context(Relay(port))


@pytest.fixture
def relay(start_relay, redis_server):
    """A `Relay` in front of `redis_server`."""
    return start_relay(redis_server.port)


@pytest.fixture(scope="session")
def postgres():
    """A `PostgresServer` that the tests share: each calls `create_database()`."""
    with _skip_if_missing():
        server = PostgresServer()
    with server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    """A `MariaDBServer` that the tests share: each calls `create_database()`."""
    with _skip_if_missing():
        server = MariaDBServer()
    with server:
        yield server


@pytest.fixture(params=FRONT_ENDS)
def front_end(request):
    """Runs the test once for each of "plain", "django" and "flask"."""
    return request.param


@pytest.fixture
def project(request, tmp_path, processes):
    """`project(source, front_end, ...)` returns a `Project`, on `redis_server` unless given URL."""
    numbers = itertools.count(1)
    with contextlib.ExitStack() as stack:

        def create(*arguments, **options):
            if "URL" not in options:
                options["URL"] = request.getfixturevalue("redis_server").url
            app = Project(tmp_path / f"app-{next(numbers)}", processes, *arguments, **options)
            stack.callback(app.close)
            return app

        yield create


@pytest.fixture(params=[False, True], ids=["def", "async-def"])
def is_async(request):
    """Runs the test for plain tasks, and again for `async def` ones."""
    return request.param


@pytest.fixture
def shop(project):
    """`project`, with the tasks of job_control.py, which are plain functions unless `is_async`."""

    def create(source="", *arguments, is_async=False, **options):
        return project(source_for(source, is_async), *arguments, **options)

    return create


@pytest.fixture
def connect():
    """`connect(url, **settings)` makes that the Redis of this process, and returns the `App`.

    The process has no tasks but those that the test declares.
    """
    tasks, previous, made = dict(registry), activate(App(Framework())), []
    registry.clear()

    def connect(url, **settings):
        made.append(App(Framework({"url": url, **settings})))
        activate(made[-1])
        return made[-1]

    yield connect
    for app in made:
        app.reset()
    activate(previous)
    registry.clear()
    registry.update(tasks)


@pytest.fixture
def redis(connect, redis_server):
    """A client of `redis_server`, to which the library in this process is connected."""
    connect(redis_server.url)
    return redis_server.client


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def verb(connect, capsys):
    """`verb("status")` runs that subcommand in this process, and returns its `Outcome`."""

    def run(*words):
        cli.add_subcommands(parser := ArgumentParser())
        capsys.readouterr()
        code = cli.execute(current_app, vars(parser.parse_args(words)))
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    processes = getattr(item, "funcargs", {}).get("processes")
    if report.failed and processes:
        # Polling repeats a verb many times, and the last answer is the one that matters.
        shown = {
            tuple(process.command) if process.name.startswith("verb") else process.name: process
            for process in processes.started
        }
        for process in shown.values():
            state = "running" if process.running else f"exit {process.returncode}"
            text = f"$ {' '.join(process.command)}\n{process.output[-_REPORTED_CHARACTERS:]}"
            report.sections.append((f"{process.name} ({state})", text))
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = collections.defaultdict(collections.Counter)
    for report in terminalreporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        skipped[reason][report.nodeid.partition("::")[0]] += 1
    for reason, files in skipped.items():
        terminalreporter.section(f"{files.total()} skipped (-rs lists each)", yellow=True)
        terminalreporter.line(reason)
        for name, count in sorted(files.items()):
            terminalreporter.line(f"  {count:4} in {name}")


@pytest.fixture(autouse=True)
def patient_searches(monkeypatch):
    """A search stops when its time is up, so on a busy machine it would find less."""
    monkeypatch.setattr(listing, "_SEARCH_TIME", PATIENCE)
    monkeypatch.setattr(listing, "_FRUITLESS_SEARCH_TIME", PATIENCE)
    monkeypatch.setattr(lookup, "_WORKFLOW_TIME", PATIENCE)
