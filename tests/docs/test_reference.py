"""The reference leaves out no public name, option, setting or flag."""

import argparse
import dataclasses
import re

import pytest

import redis_tasks
from redis_tasks.cli.worker import add_worker_flags
from redis_tasks.config.options import SEND_VALIDATORS, TASK_VALIDATORS
from redis_tasks.config.settings import Settings
from tests.support.project import ROOT


def worker_flags():
    add_worker_flags(parser := argparse.ArgumentParser(add_help=False))
    return re.findall(r"--[a-z-]+", parser.format_usage() + parser.format_help())


def members(kind):
    return [name for name in vars(kind) if not name.startswith("_")]


NAMES = {
    "names": redis_tasks.__all__,
    "options": [*TASK_VALIDATORS, *SEND_VALIDATORS],
    "settings": [field.name.upper() for field in dataclasses.fields(Settings)],
    "flags": worker_flags(),
    "members": members(redis_tasks.Job) + members(redis_tasks.RunningJob),
}


@pytest.mark.parametrize("kind", NAMES)
def test_the_reference_is_complete(kind):
    code = re.findall(r"`([^`]+)`", (ROOT / "docs" / "reference.md").read_text())
    assert set(NAMES[kind]) - set(re.findall(r"[\w-]+", " ".join(code))) == set()
