"""Old and new code serve one queue, and a job fits only one of them."""

import json
import time

import pytest

from tests.support.faults import READY, assert_runs, wait_for_dead, wait_until_empty
from tests.support.waiting import wait_until

OLD = """
    @task
    def greet(name: str):
        ledger.record("greeted", name, attempt=current_job().attempt)
"""
NEW = OLD.replace("name: str", "name: str, locale: str = 'en'")

MISFITS = {
    "UnknownTask": {"task": "shop.tasks.novel", "args": {}},
    "InvalidArguments": {"task": "shop.tasks.greet", "args": {"name": "a", "locale": "de"}},
    "NewerFormat": {"task": "shop.tasks.greet", "v": 99, "args": ["a"], "novel": {"x": []}},
}


def put_off(server):
    """The one job that a worker has put off."""
    [body] = wait_until(lambda: server.client.hvals("{rt:default}:parked"), "a job to be put off")
    return json.loads(body)


def push(server, job, minutes_since_refusal):
    refused = int((time.time() - 60 * minutes_since_refusal) * 1000)
    past = {"refused": refused}
    server.client.lpush(READY, json.dumps({**job, "id": f"default.{refused}", "past": past}))
    return refused


@pytest.mark.parametrize("old", ["", OLD], ids=["new task", "new parameter"])
def test_a_job_for_new_code_waits_for_a_new_worker_and_spends_no_attempt(
    project, redis_server, old
):
    app = project(old)
    old_worker = app.worker()
    app.write_tasks(NEW)
    app.run("greet.delay('a', 'de')")
    due = put_off(redis_server)["at"]
    wait_until(lambda: put_off(redis_server)["at"] > due, "a second refusal")
    assert_runs(app)
    assert old_worker.stderr.count("put off") == 1

    app.worker()
    assert old_worker.stop() == 0
    [greeted] = app.ledger.wait_for("greeted")
    assert greeted.data["attempt"] == 1


@pytest.mark.parametrize("kind", MISFITS)
def test_a_misfit_is_put_off_unchanged_for_15_minutes_and_then_dead(project, redis_server, kind):
    app = project(OLD)
    app.worker()
    refused = push(redis_server, MISFITS[kind], minutes_since_refusal=14)
    job = put_off(redis_server)
    assert MISFITS[kind].items() <= job.items()
    assert job["past"] == {"refused": refused}

    push(redis_server, MISFITS[kind], minutes_since_refusal=15)
    [dead] = wait_for_dead(app, redis_server)
    assert kind in dead["error"]
    kept = json.loads(redis_server.client.hget("{rt:default}:dead:jobs", dead["id"]))
    assert MISFITS[kind].items() <= kept.items()
    assert app.ledger.count("greeted") == 0


def test_a_job_with_a_removed_parameter_is_kept_and_can_be_replayed(project, redis_server):
    app = project(OLD)
    push(redis_server, MISFITS["InvalidArguments"], minutes_since_refusal=15)
    app.burst()
    [dead] = app.json("jobs", "dead")
    assert "locale" in dead["error"]

    app.verb("retry", "--all")
    app.burst()
    assert app.counts()["dead"] == 0, "a retry starts the 15 minutes anew"
    app.write_tasks(NEW)
    app.worker()
    app.ledger.wait_for("greeted")
    wait_until_empty(redis_server)


def test_a_renamed_task_runs_the_jobs_of_its_old_name(project):
    app = project(OLD)
    app.run("greet.delay('a')")
    renamed = OLD.replace("def greet", "def welcome")
    app.write_tasks(renamed.replace("@task", "@task(aliases=['shop.tasks.greet'])"))
    app.burst()
    assert app.ledger.keys("greeted") == ["a"]


def test_many_misfits_do_not_hold_up_the_jobs_behind_them(project):
    app = project()
    app.run("[send('shop.tasks.novel', {}) for _ in range(2000)] and work.delay('behind')")
    app.worker("-l", "error")
    app.ledger.wait_for("end", "behind")
    assert app.counts()["dead"] == 0
