"""The record that an ended job leaves, and the limits of the history."""

import json
import signal
from datetime import UTC, datetime, timedelta

import pytest

from redis_tasks import BrokerUnavailable, admin, send, task
from redis_tasks.admin import lookup
from redis_tasks.app.application import current_app
from redis_tasks.execution.outcome import PLAIN_SUCCESS, Kind, Outcome
from redis_tasks.testing import capture
from tests.support.job_states import bury, finish, hold, ids_of, send_many
from tests.support.waiting import wait_until

TASKS = """
from redis_tasks import chain, get_job

@task(retries=2, backoff=lambda attempt: 0, result_ttl=600)
def charge(order: int) -> str:
    if current_job().attempt < 3:
        raise ConnectionError(f"try {current_job().attempt}")
    return "paid"

@task(throws=(KeyError,))
def look(name: str):
    raise KeyError(name)

@task
def export(key: str, gate: str = ""):
    current_job().report(0.27, 1, "rows")
    with ledger.run(key):
        if gate:
            ledger.pass_gate(gate)
"""


def history_bytes(client):
    return sum(client.memory_usage(key, samples=0) for key in client.keys("*:history*"))


def test_each_end_leaves_a_true_record(project, front_end, redis):
    app = project(TASKS, front_end)
    worker, began = app.worker(), datetime.now(UTC)
    charged, looked, exported = app.run("[charge.delay(4711), look.delay('x'), export.delay('e')]")
    wait_until(
        lambda: all(
            admin.job(it).state in ("succeeded", "failed") for it in (charged, looked, exported)
        )
    )
    job = admin.job(charged)
    assert (job.task, job.args, job.attempt) == ("shop.tasks.charge", {"order": 4711}, 3)
    assert (job.has_result, job.result) == (True, "paid")
    assert [(it.kind, it.attempt, it.detail) for it in job.story] == [
        ("failed", 1, "ConnectionError: try 1"),
        ("failed", 2, "ConnectionError: try 2"),
        ("succeeded", 3, ""),
    ]
    assert {it.worker.partition(":")[2] for it in job.story} == {str(worker.pid)}
    assert began - timedelta(seconds=1) < job.time <= datetime.now(UTC) and job.seconds > 0
    assert (admin.job(looked).state, admin.job(looked).error) == ("failed", "KeyError: 'x'")
    assert admin.job(exported).progress == (0.27, 1, "rows")
    assert sorted(ids_of(admin.jobs("succeeded"))) == sorted([charged, exported])
    assert not redis.keys("*:state:*")


def test_a_story_has_hand_backs_and_crashes_and_their_workers_stay_listed(project, redis):
    app = project(TASKS, LEASE=1)
    first = app.worker("--grace", "0")
    job_id = app.run("export.delay('e', 'go')")
    app.ledger.wait_for("start")
    assert (admin.job(job_id).state, admin.job(job_id).progress.done) == ("running", 0.27)
    assert first.stop() == 0

    second = app.worker()
    app.ledger.wait_for("start", count=2)
    wait_until(lambda: admin.job(job_id).seconds)  # the worker has described the job
    second.signal(signal.SIGKILL)
    wait_until(lambda: admin.job(job_id).waiting)
    assert admin.job(job_id).waiting.kind == "lost"
    wait_until(lambda: admin.status()["departed"][0]["fate"] == "lost")
    assert admin.status()["queues"]["default"]["latency"] > 0.5
    lost, stopped = admin.status()["departed"]
    assert (lost["pid"], lost["fate"], lost["held"]) == (second.pid, "lost", 1)
    assert (stopped["pid"], stopped["fate"]) == (first.pid, "stopped")
    assert stopped["jobs"] == [{"id": job_id, "task": "shop.tasks.export", "fate": "handed back"}]

    app.ledger.open_gate("go")
    third = app.worker()
    wait_until(lambda: admin.job(job_id).state == "succeeded")
    story = [(it.kind, int(it.worker.partition(":")[2])) for it in admin.job(job_id).story]
    assert story == [("handed back", first.pid), ("crashed", second.pid), ("succeeded", third.pid)]
    lost = admin.status()["departed"][0]
    assert (lost["fate"], lost["held"], lost["counts"]) == ("lost", 0, {"requeued": 1})


def test_a_lost_reply_leaves_one_record(project, relay, redis):
    app = project(URL=relay.url)
    app.worker()
    ids = app.run("[work.delay(n, gate='go') for n in range(3)]")
    app.ledger.wait_for("start", count=3)
    relay.swallow_reply(request=b'"microseconds"', reset=True)
    app.ledger.open_gate("go")
    last = app.run("work.delay('last')")
    wait_until(lambda: len(list(admin.jobs("succeeded"))) >= 4)
    app.wait_for_counts(running=0)
    assert sorted(ids_of(admin.jobs("succeeded"))) == sorted([*ids, last])


def test_a_dead_job_keeps_its_story_through_a_retry_and_a_deletion(redis):
    [job_id] = bury(1)
    admin.retry(job_id)
    hold(1, error=KeyError("again"))
    admin.delete(job_id)
    job = admin.job(job_id)
    assert (job.state, job.error) == ("deleted", "KeyError: 'again'")
    assert [it.kind for it in job.story][-3:] == ["retried", "dead", "deleted"]


def test_large_arguments_are_cut_short_and_small_ones_beside_them_are_kept(redis):
    job = send("shop.work", {"html": "é" * 2_000_000, "order": 4711, "rows": [*range(9999)]})
    hold(1, outcome=Outcome(Kind.SUCCEEDED))
    found = admin.job(job.id)
    assert found.shortened and found.args["order"] == 4711
    assert found.args["html"].startswith("ééé") and found.args["rows"].startswith("[0,1,2")
    assert history_bytes(redis) < 10_000


@pytest.mark.parametrize("rows", [500, 50_000])
def test_an_error_that_quotes_a_secret_is_masked_before_the_secret_is_cut_off(redis, rows):
    @task(retries=1, backoff=lambda attempt: 0)
    def hook(payload: dict): ...

    job = hook.delay({"sent": [[*range(1000, 1000 + rows)], {"token": "tok9Zq81LmNo"}]})
    hold(1, error=ValueError("partner rejected tok9Zq81LmNo"))
    wait_until(lambda: admin.job(job.id).waiting.kind == "no worker")
    hold(1, outcome=Outcome(Kind.SUCCEEDED))
    found = admin.job(job.id)
    assert found.error.startswith("ValueError: partner rejected") and b"tok9Zq" not in found.body


def test_with_history_off_nothing_is_kept_and_what_was_kept_goes(connect, redis_server):
    connect(redis_server.url)
    [before] = finish(1)
    connect(redis_server.url, history="none").broker.limit_history([])
    [after] = finish(1)
    assert admin.job(before) is admin.job(after) is admin.history_start() is None
    assert not redis_server.client.keys("*history*")


def test_records_last_for_as_long_as_history_says(connect, redis_server):
    app = connect(redis_server.url, history=0.5)
    [old] = finish(1)
    wait_until(lambda: finish(1) and admin.job(old) is None)
    app.broker.limit_history([])
    assert old.encode() not in repr(redis_server.client.xrange("{rt:default}:history")).encode()
    wait_until(lambda: not redis_server.client.keys("*history*"))


@pytest.mark.slow
def test_a_queue_keeps_about_32_mb_and_drops_the_oldest(redis):
    ids = []
    for _ in range(50):
        ids += [send("shop.work", {"text": "x" * 1800}).id for _ in range(500)]
        hold(500, outcome=PLAIN_SUCCESS)
    assert 22 * 2**20 < history_bytes(redis) < 33 * 2**20
    kept = ids_of(admin.jobs("succeeded"))
    assert kept == ids[::-1][: len(kept)]
    assert admin.history_start() == admin.job(kept[-1]).time


@pytest.mark.parametrize("at_once", [1, 500])
def test_all_queues_together_keep_to_a_tenth_of_maxmemory(redis, at_once):
    redis.config_set("maxmemory", limit := 5_000_000)
    current_app().broker.limit_history(queues := ["a", "b", "c", "d"])
    for queue in queues:
        for _ in range(1500 // at_once if at_once > 1 else 600):
            last = finish(at_once, queue=queue)[-1]
            assert history_bytes(redis) <= limit / 10
        assert admin.job(last).state == "succeeded"


def test_the_history_makes_way_for_sends(redis):
    finish(20_000, queue="busy")
    size = history_bytes(redis)
    assert size > 2_000_000
    redis.config_set("maxmemory", redis.info("memory")["used_memory"] - size // 10)
    send_many(1)
    assert 0 < history_bytes(redis) < size
    with pytest.raises(BrokerUnavailable, match="out of memory"):
        while True:
            send("shop.work", {"text": "x" * 50_000})
    assert not redis.exists("{rt:busy}:history")


def test_a_job_that_another_language_wrote_in_its_own_way_is_recorded(redis):
    body = json.dumps({"id": "Order-17", "task": "shop.work", "args": {"to": "Zoë"}}, indent=2)
    redis.lpush("{rt:default}:ready", f" {body}\n")
    hold(1, outcome=PLAIN_SUCCESS)
    assert admin.job("Order-17").args == {"to": "Zoë"}
    assert ids_of(admin.jobs(search="ZOË")) == ["Order-17"]


def test_jobs_that_a_test_drains_are_recorded(connect):
    connect("redis://127.0.0.1:1")

    @task
    def add(a: int): ...

    with capture() as queue:
        done, purged = add.delay(1), add.using(countdown=60).delay(2)
        queue.drain()
        assert admin.purge("default") == 1
        assert [admin.job(it.id).state for it in (done, purged)] == ["succeeded", "cancelled"]
        assert ids_of(admin.jobs(search="a=1")) == [done.id]


def test_a_job_that_ends_while_it_is_looked_up_has_its_result(project, redis, monkeypatch):
    app, find = project(TASKS), lookup.find
    job_id = app.run("charge.delay(4711)")

    def find_after_the_end(*args):
        app.burst()
        return find(*args)

    monkeypatch.setattr(lookup, "find", find_after_the_end)
    found = admin.job(job_id)
    assert (found.state, found.result) == ("succeeded", "paid")
