"""Why a job waits, and the steps of its workflow."""

import pytest

from redis_tasks import admin, chain, get_job, group, task
from redis_tasks.execution.outcome import PLAIN_SUCCESS, Kind, Outcome
from tests.support.job_states import hold, send_many
from tests.support.waiting import wait_until

TASKS = """
from redis_tasks import Limit

@task(concurrency=1, key="{key}")
def one(key: str):
    ledger.pass_gate("go")

@task(limits=[Limit("stripe", rate_limit="1/h"), Limit("db", concurrency=5)])
def pay(): ...

@task(ordered=True, key="{key}")
def entry(key: str):
    raise ValueError

@task(batch=10, batch_wait=600)
def index(ids: list[int]): ...

@task
def rest():
    current_job().sleep("cool off", 600)

@task
def approve():
    current_job().wait_for("approval")

@task(retries=1, backoff=600)
def flaky():
    raise ValueError
"""


def why(job_id, kind):
    wait_until(lambda: (it := admin.job(job_id).waiting) and it.kind == kind, kind)
    return admin.job(job_id).waiting


def test_each_wait_has_its_reason(project, redis):
    app = project(TASKS)
    holder, limited = app.run("[one.delay('a'), one.delay('a')]")
    assert why(holder, "no worker").reason == "No worker serves its queue default."
    admin.pause("default")
    assert why(holder, "paused")
    admin.resume("default")
    app.worker()
    wait_until(lambda: admin.job(holder).state == "running")

    held = why(limited, "limit")
    assert "limit of shop.tasks.one (1 at once for each key)" in held.reason
    assert held.jobs == (holder,)
    queue = admin.status()["queues"]["default"]
    assert (queue["limited"], queue["latency"] > 0) == (1, True) and queue["limit"] in held.reason
    assert 'latency_seconds{queue="default"} 0.0' in admin.metrics()

    *_, third = app.run("[pay.delay() for _ in range(3)]")
    assert "limit 'stripe' (1 in 3600 s), behind 1 job" in why(third, "limit").reason
    dead, behind = app.run("[entry.delay('a'), entry.delay('a')]")
    wait_until(lambda: admin.job(dead).state == "dead")
    assert why(behind, "turn").jobs == (dead,) and "A dead job" in why(behind, "turn").reason
    assert admin.status()["queues"]["default"]["limit"].endswith(" and others")
    assert "batch of 10" in why(app.run("index.delay(1)"), "batch").reason
    assert "'cool off'" in why(app.run("rest.delay()"), "sleep").reason
    assert "'approval'" in why(app.run("approve.delay()"), "notification").reason
    assert why(app.run("flaky.delay()"), "retry")
    assert why(app.run("pay.using(countdown=600).delay()"), "delay")
    assert why(send_many(1, "shop.unknown")[0], "deferred")


def test_a_workflow_shows_each_step_and_what_a_step_waits_for(redis):
    @task
    def step(n: int): ...

    mail = step.using(queue="mail")
    last = chain(
        step.prepare(1), group([step.prepare(2), step.prepare(3)]), mail.prepare(4)
    ).delay()
    chain(step.using(queue="other").prepare(9), step.prepare(9)).delay()
    hold(1, outcome=Outcome(Kind.SUCCEEDED, result="{}"))
    hold(1, error=ValueError("no"))
    found = admin.workflow(admin.job(last.id))
    states = {job.args["n"]: job.state for job in found.steps}
    assert (found.size, states) == (4, {1: "succeeded", 2: "dead", 3: "ready", 4: "scheduled"})
    for job in found.steps:
        assert len(admin.workflow(job).steps) == 4

    waiting = admin.job(last.id).waiting
    assert [admin.job(job_id).args["n"] for job_id in waiting.jobs] == [2, 3]
    assert "2 earlier steps" in waiting.reason and "(dead)" in waiting.reason
    assert (admin.survey_dead().count, admin.survey_dead().steps) == (1, 1)


@pytest.mark.parametrize("cancel", [admin.cancel, lambda job_id: get_job(job_id).cancel()])
def test_cancelled_jobs_of_an_unserved_queue_are_not_counted(redis, cancel):
    assert all(map(cancel, send_many(3)))
    queue = admin.status()["queues"]["default"]
    assert (queue["ready"], queue["latency"]) == (0, 0)
    assert {finding.level for finding in admin.doctor() if finding.check == "queues"} == {"ok"}


def test_cancel_says_what_really_happened(redis):
    [done] = send_many(1)
    hold(1, outcome=PLAIN_SUCCESS)
    [running] = send_many(1)
    hold(1)
    [ready] = send_many(1)
    ids = done, f"default.{'0' * 20}", running, ready, ready
    assert list(map(admin.cancel, ids)) == [False, False, True, True, False]
    assert admin.job(done).state == "succeeded"
