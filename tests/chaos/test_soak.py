"""The soak in miniature, and proof that its ledger notices a broken protocol."""

import dataclasses

import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.soak import Trial, soak

pytestmark = pytest.mark.usefixtures("redis_server")  # skips where there is none

TINY = Trial(jobs=800, faults=2, rate=2000, workers=1)


def test_no_fault_loses_a_job(tmp_path):
    report = soak(dataclasses.replace(TINY, faults=len(FAULTS), workers=2), tmp_path)
    assert report.problems == []
    assert report.jobs >= TINY.jobs
    assert report.faults.keys() == FAULTS.keys()


def test_graceful_stops_repeat_no_job(tmp_path):
    report = soak(dataclasses.replace(TINY, kinds=("sigterm",), faults=4), tmp_path)
    assert report.problems == []
    assert report.repeated == []


def test_the_ledger_notices_a_sweep_that_drops_jobs(tmp_path):
    trial = dataclasses.replace(TINY, jobs=1, faults=1, kinds=("sigkill",), sabotage="drop_orphans")
    report = soak(trial, tmp_path)
    assert "marathon" in report.lost
    assert "were lost" in report.problems[0]


def test_the_ledger_notices_missing_acknowledgements(tmp_path):
    trial = dataclasses.replace(
        TINY, jobs=1, faults=1, kinds=("reset",), sabotage="drop_acknowledgements"
    )
    report = soak(trial, tmp_path)
    assert report.lost == []
    assert "were repeated" in report.problems[0]
