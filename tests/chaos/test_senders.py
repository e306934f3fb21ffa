"""The senders' soak in miniature, and proof that its audit notices a broken outbox."""

import pytest

from tests.chaos.senders.faults import FAULTS
from tests.chaos.senders.site import FRAMEWORKS
from tests.chaos.senders.soak import Trial, soak


@pytest.fixture
def run(tmp_path, postgres):
    return lambda *fields, **more: soak(Trial(*fields, **more), tmp_path, postgres=postgres)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_committed_row_has_its_job_and_no_other_row_does(run, framework):
    report = run(framework, faults=10, gap=0.6)
    assert report.problems == []
    assert report.faults.keys() == FAULTS.keys()
    assert report.audit.committed and report.audit.rolled_back and report.audit.outside
    assert report.relayed


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_audit_notices_the_jobs_that_are_lost_without_an_outbox(run, framework):
    report = run(framework, ("redis_killed",), faults=1, sabotage="no_outbox")
    assert "were lost" in report.problems[0]
    assert any("raised BrokerUnavailable" in problem for problem in report.problems)


def test_the_audit_notices_jobs_that_ignore_a_rollback(run):
    report = run("django", ("sender_killed",), faults=2, sabotage="ignore_transactions")
    assert report.audit.lost == []
    assert "never committed" in report.problems[0]


def test_the_audit_notices_a_row_that_makes_two_jobs(run):
    report = run("django", ("cut_off",), faults=3, gap=0.1, sabotage="no_markers")
    assert report.audit.lost == []
    assert "ran again under the same id" in report.problems[0]
