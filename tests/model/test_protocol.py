"""No order of events breaks a promise; and the machine notices a script that would."""

import contextlib
import logging
import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from redis_tasks import broker
from redis_tasks.app.application import App, activate
from redis_tasks.app.framework import Framework
from redis_tasks.protocol import message
from redis_tasks.tasks.registry import registry
from tests.model import app
from tests.model.machine import Machine
from tests.model.wire import Wire

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", 10))  # for each seed
SEED = int(os.environ.get("MODEL_SEED", 1))
# One long search would outlast a test's time limit on a busy machine, so there are several.
SEEDS = range(SEED, SEED + 10)
SHRINK = "MODEL_SHRINK" in os.environ  # takes minutes

# Text in the scripts, and what to put in its place.
FLAWS = {
    "a resend adds its jobs again": ("last - ARGV[2] >= 0", "false"),
    "a late exchange is obeyed": ("version ~= tonumber(ARGV[2])", "ARGV[2] == '-1'"),
    "an outage costs the leases": ("> lease * 0.4", "> math.huge"),
    "a swept worker may save": ("swept >= ARGV[2] * 1000", "false"),
    "a slot is kept": ("call('ZREM', limiter_key('held', limiter), permit.id)", ""),
    "a retry gives its ordered key up": ("limiter.ordered and permit.keeps_place", "false"),
    "a deletion leaves no record": ("    add_to_history(i + 1)", ""),
    "a shared limit is ignored": ("if left < room then", "if false then"),
    "a rate ignores admitted jobs": ("- call('ZCOUNT', held, ADMITTED, ADMITTED)", ""),
}


@pytest.fixture
def explore(redis_server, monkeypatch, caplog):
    caplog.set_level(logging.CRITICAL, "redis_tasks")

    def run(edits=(), seed_value=SEED):
        wire, tasks = Wire(redis_server, monkeypatch, tuple(edits)), app.declare()
        limits = settings(
            max_examples=EXAMPLES * (80 if edits else 1),  # a flaw ends the search once found
            stateful_step_count=20,
            phases=[Phase.generate] + [Phase.shrink] * SHRINK,
            deadline=None,
            database=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        with contextlib.closing(wire):
            machine = seed(seed_value)(lambda: Machine(redis_server.url, wire, tasks))
            run_state_machine_as_test(machine, settings=limits)

    monkeypatch.setattr(message, "urandom", message.urandom)  # the world replaces it
    previous = activate(App(Framework()))
    with mock.patch.dict(registry, clear=True):
        yield run
    activate(previous)
    message._tokens.clear()


@pytest.mark.parametrize("seed_value", SEEDS)
@pytest.mark.slow
def test_no_order_of_events_breaks_a_promise(explore, seed_value):
    explore(seed_value=seed_value)


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.slow
def test_the_machine_notices_a_flawed_script(explore, flaw):
    scripts = Path(broker.__file__).parent.rglob("*.lua")
    assert any(FLAWS[flaw][0] in script.read_text() for script in scripts), "update FLAWS"
    with pytest.raises(AssertionError):
        explore([FLAWS[flaw]])
