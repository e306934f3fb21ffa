"""The library in this process, on a real Redis, with no tasks but those that a test declares."""

from argparse import ArgumentParser
from typing import NamedTuple

import pytest

from redis_tasks import cli
from redis_tasks.app.application import Integration, activate, current
from redis_tasks.tasks.registry import registry


@pytest.fixture
def connect():
    """`connect(url, **settings)` makes that the Redis of this process."""
    tasks, previous, made = dict(registry), activate(Integration()), []
    registry.clear()

    def connect(url, **settings):
        made.append(Integration({"url": url, **settings}))
        activate(made[-1])

    yield connect
    for integration in made:
        integration.forget_settings()
    activate(previous)
    registry.clear()
    registry.update(tasks)


@pytest.fixture
def redis(connect, redis_server):
    connect(redis_server.url)
    return redis_server.client


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def verb(connect, capsys):
    def run(*words):
        cli.add_subcommands(parser := ArgumentParser())
        capsys.readouterr()
        code = cli.execute(current, vars(parser.parse_args(words)))
        return Outcome(code, *capsys.readouterr())

    return run
