"""The soak in miniature, and proof that its ledger notices a broken protocol."""

import dataclasses

import pytest

from tests.chaos.faults import possible_on
from tests.chaos.soak import Trial, soak
from tests.chaos.terms import GUILTY, ORDINARY

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("redis_server"),  # skips where there is none
]

TINY = Trial(("reset",), ("bulk",), jobs=1, faults=1, rate=300, workers=1)


@pytest.fixture
def run(tmp_path):
    return lambda **changes: soak(dataclasses.replace(TINY, **changes), tmp_path)


def noticed(report, text):
    return any(text in problem for problem in report.problems)


def test_no_fault_loses_a_job(run):
    kinds = possible_on("single")
    report = run(kinds=kinds, faults=len(kinds), load=ORDINARY, jobs=800, workers=2)
    assert report.problems == []
    assert report.jobs >= 800
    assert report.faults.keys() == set(kinds)


@pytest.mark.parametrize("topology", ["sentinel", "cluster"])
def test_no_failover_loses_a_job(run, topology):
    kinds = tuple(kind for kind in possible_on(topology) if kind not in possible_on("single"))
    report = run(
        topology=topology, kinds=kinds, faults=len(kinds), load=ORDINARY, rate=150, workers=2
    )
    assert report.problems == []
    assert report.faults.keys() == set(kinds)


def test_graceful_stops_repeat_no_job(run):
    report = run(kinds=("sigterm",), faults=4, load=ORDINARY, jobs=800)
    assert report.problems == []
    assert report.repeated == []


def test_a_send_that_is_in_doubt_leaves_no_job_waiting(run):
    report = run(load=("notified",), jobs=3, sabotage="doubt_sends")
    assert report.problems == []


def test_only_guilty_jobs_die_of_their_timeout(run):
    report = run(load=GUILTY, rate=10, workers=2)
    assert report.problems == []
    assert report.guilty >= len(GUILTY)


def test_the_ledger_notices_a_sweep_that_drops_jobs(run):
    report = run(kinds=("sigkill",), sabotage="drop_orphans")
    assert "marathon" in report.lost
    assert "were lost" in report.problems[0]


def test_the_ledger_notices_missing_acknowledgements(run):
    report = run(sabotage="drop_acknowledgements")
    assert report.lost == []
    assert "were repeated" in report.problems[0]


def test_the_ledger_notices_a_healthy_job_that_is_dead_of_crashes(run):
    report = run(kinds=("sigkill",), sabotage="give_up_at_once")
    assert any("is dead: Crash" in problem for problem in report.wrongly_dead)


def test_the_ledger_notices_healthy_jobs_that_are_blamed_for_a_guilty_one(run):
    report = run(load=("holding_the_gil",), rate=10, sabotage="blame_neighbours")
    assert any("healthy" in problem and "JobTimeout" in problem for problem in report.wrongly_dead)


def test_the_ledger_notices_exceeded_limits(run):
    report = run(load=("crowded", "metered"), jobs=200, rate=2000, sabotage="widen_limits")
    assert noticed(report, "4 jobs ran at once")
    assert noticed(report, "jobs started within")


def test_the_ledger_notices_a_debounced_job_with_replaced_arguments(run):
    report = run(load=("bulk", "debounced"), sabotage="keep_first_arguments")
    assert noticed(report, "a later call had replaced it")


def test_the_ledger_notices_old_arguments_that_start_after_newer_ones(run):
    report = run(load=("bulk", "debounced"), jobs=1000, sabotage="run_superseded_calls")
    assert noticed(report, "started after version")


def test_the_ledger_notices_a_step_that_is_given_a_wrong_result(run):
    report = run(load=("large_results",), rate=20, sabotage="cut_results")
    assert noticed(report, "was given")


def test_the_ledger_notices_jobs_that_a_failover_lost(run):
    report = run(
        topology="sentinel", kinds=("forced_failover",), rate=1000, sabotage="trust_the_primary"
    )
    assert noticed(report, "were lost")
