"""Fixtures over tests/support, whose modules say how to use what they return.

tests/unit needs no server, tests/integration runs the library in this process against fakeredis
or a real Redis, and tests/acceptance drives real processes from outside.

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

import pytest
from packaging.requirements import Requirement

from tests.support.front_ends import FRONT_ENDS
from tests.support.ports import NO_REDIS_URL
from tests.support.postgres import PostgresServer
from tests.support.processes import MissingProgram, Processes
from tests.support.project import ROOT, Project
from tests.support.redis_server import RedisServer
from tests.support.relay import Relay

os.environ["REDIS_TASKS_URL"] = NO_REDIS_URL

_REPORTED_CHARACTERS = 6000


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
