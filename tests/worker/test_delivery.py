"""Each job goes to one worker, in order, and to another if that one is killed."""

import json
import signal
import time

import pytest

from tests.support.processes import is_alive
from tests.support.waiting import holds_for, wait_until


def test_ten_waiting_workers_share_the_jobs(project, front_end, redis_server):
    app = project("", front_end)
    workers = app.workers(10, "-t", "1")

    def wait_until_all_wait():
        wait_until(lambda: redis_server.blocked_clients() == 10, "ten blocked workers")

    wait_until_all_wait()
    app.run("work.delay('only', seconds=0.2)")
    app.ledger.wait_for("end")
    wait_until_all_wait()
    assert app.ledger.keys("start") == ["only"]

    app.run("enqueue_many(work.prepare(n, seconds=0.1, gate='go') for n in range(30))")
    first_round = app.ledger.wait_for("start", count=11)[1:]
    assert sorted(start.key for start in first_round) == list(range(10))
    assert {start.worker for start in first_round} == {worker.name for worker in workers}

    app.ledger.open_gate("go")
    app.ledger.wait_for("end", count=31)
    wait_until_all_wait()
    assert sorted(app.ledger.keys("start")[1:]) == list(range(30))


def test_a_bulk_push_is_started_in_order(project, front_end):
    app = project("", front_end)
    app.worker("-t", "1")
    ids = app.run("enqueue_many(work.prepare(n) for n in range(1200))")
    assert len(set(ids)) == 1200
    app.ledger.wait_for("end", count=1200)
    assert app.ledger.keys("start") == list(range(1200))


def test_a_running_worker_reruns_a_killed_workers_job_within_15_s(project, front_end):
    app = project("", front_end)
    victim = app.worker()
    app.run("work.delay('job', gate='go')")
    [first] = app.ledger.wait_for("start")
    survivor = app.worker()

    killed = time.time()
    victim.signal(signal.SIGKILL)
    wait_until(lambda: not is_alive(first.pid), "the child to die with its supervisor")
    app.ledger.open_gate("go")

    [end] = app.ledger.wait_for("end")
    assert end.worker == survivor.name
    assert end.time - killed < 15
    assert app.ledger.count("start") == 2


@pytest.mark.smoke
def test_every_way_to_send_reaches_the_task(project, front_end):
    source = """
        @task(aliases=["old.name"])
        def greet(name: str, *, times: int = 1):
            job = current_job()
            ledger.record("greeted", name, times=times, id=job.id, task=job.task, meta=job.meta)
    """
    app = project(source, front_end)
    ids = app.run("""{
        "delay": greet.delay("delay"),
        "adelay": asyncio.run(greet.adelay("adelay", times=2)),
        "using": greet.using(meta={"trace": "t-1"}).delay("using"),
        "many": enqueue_many([greet.prepare("many")])[0],
        "send": send("shop.tasks.greet", {"name": "send", "times": 3}),
        "alias": send("old.name", {"name": "alias"}),
    }""")
    assert app.ledger.events() == []
    app.burst()
    seen = {event.key: event.data for event in app.ledger.events("greeted")}
    assert {name: data["id"] for name, data in seen.items()} == ids
    assert [seen[name]["times"] for name in ("delay", "adelay", "send")] == [1, 2, 3]
    assert seen["using"]["meta"] == {"trace": "t-1"}
    assert seen["delay"]["task"] == "shop.tasks.greet"


def test_any_language_can_send_with_lpush(project, front_end, redis_server):
    source = """
        @task
        def remind(user_id: int):
            ledger.record("reminded", user_id, id=current_job().id)
    """
    app = project(source, front_end)
    app.worker()
    message = json.dumps({"task": "shop.tasks.remind", "args": {"user_id": 42}})
    redis_server.client.lpush("{rt:default}:ready", message, message)
    first, second = app.ledger.wait_for("reminded", 42, count=2)
    assert first.data["id"] != second.data["id"]
    app.wait_for_counts(ready=0, running=0, dead=0)


def test_prefixes_keep_two_apps_apart(project):
    ours, theirs = project(PREFIX="ours"), project(PREFIX="theirs")
    theirs.run("work.delay('theirs')")
    ours.worker()
    ours.run("work.delay('ours')")
    ours.ledger.wait_for("end")
    holds_for(0.3, lambda: ours.ledger.keys("start") == ["ours"])
    theirs.burst()
    assert theirs.ledger.keys("end") == ["theirs"]
