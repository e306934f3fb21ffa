"""The audit excuses what the guarantees allow, and nothing else."""

import pytest

from tests.chaos.audit import Audit, Spell
from tests.chaos.terms import CONCURRENCY, RATE
from tests.support.ledger import Event

SUSPECT, OTHER = 1, 2  # process ids
EXCUSES = pytest.mark.parametrize(
    ("spell", "excused"),
    [
        (None, False),
        (Spell(99, 101, [SUSPECT]), True),
        (Spell(99, 101, [OTHER]), False),
        (Spell(90, 91, [SUSPECT]), False),
        (Spell(99, 101), True),
        (Spell(90, 91), False),
    ],
    ids=["calm", "frozen", "another frozen", "frozen earlier", "failover", "failover earlier"],
)


def event(kind, key, time, pid=OTHER, **data):
    return Event(kind, key, time, pid, "worker", data)


def run(key, start, end, pid=OTHER, **data):
    return [event("start", key, start, pid, id=key, **data), event("end", key, end, pid)]


def problems(events, spell=None):
    events = sorted([*events, event("through", "marathon", 0, items=0)], key=lambda e: e.time)
    return list(Audit(events, [spell] if spell else []).problems(harmless=False))


def full_gate():
    return [e for n in range(CONCURRENCY) for e in run(f"job-{n}", 100, 100.5, crowd=0)]


@EXCUSES
def test_a_run_that_was_repeated_counts_against_concurrency(spell, excused):
    twice = [*run("extra", 100.1, 100.2, SUSPECT, crowd=0), *run("extra", 105, 106, crowd=0)]
    assert len(problems([*full_gate(), *twice], spell)) == (not excused)


def test_no_fault_excuses_a_run_that_redis_kept_counting():
    once = run("extra", 100.1, 100.2, SUSPECT, crowd=0)
    [problem] = problems([*full_gate(), *once], Spell(99, 101))
    assert "at once" in problem


@pytest.mark.parametrize(("last_seen", "count"), [(99.5, 0), (100.1, 1)])
def test_a_killed_run_counts_while_its_process_is_seen_alive(last_seen, count):
    start, _ = run("killed", 99, None, SUSPECT, crowd=0)
    assert len(problems([*full_gate(), start, event("seen", None, last_seen, SUSPECT)])) == count


@EXCUSES
def test_a_run_that_was_repeated_counts_against_a_rate(spell, excused):
    allowed = [e for n in range(RATE) for e in run(f"job-{n}", 100, 100, meter=0)]
    twice = [*run("extra", 100.1, 100.2, SUSPECT, meter=0), *run("extra", 105, 106, meter=0)]
    assert len(problems([*allowed, *twice], spell)) == (not excused)


@EXCUSES
def test_old_arguments_may_not_start_after_newer_ones(spell, excused):
    newer = run("new.2/1", 98, 98, document=1, version=1)
    older = run("old.2/2", 100, 100, SUSPECT, document=1, version=0)
    assert len(problems([*newer, *older], spell)) == (not excused)


def test_the_last_arguments_must_run_whatever_happens():
    edits = [event("edited", 1, 100 + version, version=version) for version in (0, 1)]
    events = [*edits, *run("old.2/1", 100, 100), event("saved", 1, 100, version=0)]
    [problem] = problems(events, Spell(99, 102))
    assert "version 1, never ran" in problem


def test_a_unique_job_must_start_after_its_last_call():
    [problem] = problems([*run("job", 99, 101, unique=0), event("wanted", 0, 100.1, since=100)])
    assert "didn't start after its last call" in problem


@EXCUSES
def test_a_step_that_runs_again_must_still_get_its_input(spell, excused):
    step = {"after": ["first"], "expected": "result"}
    events = [
        *run("first", 97, 97),
        *run("second", 98, 98, previous="result", entered=98, **step),
        *run("second", 100, 100, SUSPECT, previous=None, entered=99.9, **step),
    ]
    assert len(problems(events, spell)) == (not excused)


@pytest.mark.parametrize(("spell", "count"), [(None, 1), (Spell(99, 101), 0), (Spell(90, 91), 1)])
def test_only_a_failover_may_make_two_jobs_of_a_debounced_call(spell, count):
    call = {"document": 1, "version": 0}
    second = event("start", "edit.2/1", 105, id="another", **call)
    assert len(problems([*run("edit.2/1", 100, 100, **call), second], spell)) == count
