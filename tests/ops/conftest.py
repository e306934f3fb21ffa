"""The library in this process, on a real Redis, with no tasks but those that a test declares."""

from argparse import ArgumentParser
from typing import NamedTuple

import pytest

from redis_tasks import cli
from redis_tasks.app.application import App, activate, current_app
from redis_tasks.app.framework import Framework
from redis_tasks.tasks.registry import registry


@pytest.fixture
def connect():
    """`connect(url, **settings)` makes that the Redis of this process."""
    tasks, previous, made = dict(registry), activate(App(Framework())), []
    registry.clear()

    def connect(url, **settings):
        made.append(App(Framework({"url": url, **settings})))
        activate(made[-1])

    yield connect
    for app in made:
        app.reset()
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
        code = cli.execute(current_app, vars(parser.parse_args(words)))
        return Outcome(code, *capsys.readouterr())

    return run
