"""purge, and actions that happen once."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from redis_tasks import admin, chain, task
from tests.support.job_control import assert_nothing_left
from tests.support.job_states import bury, hold, ids_of, send_many

pytestmark = pytest.mark.usefixtures("redis")


def test_every_kind_of_waiting_job_is_cancelled_and_its_memory_freed(redis, redis_server):
    @task(concurrency=1, result_ttl=60)
    def limited(n: int): ...

    @task(unique=True)
    def single(): ...

    ids = send_many(1200) + send_many(2, priority=5) + send_many(3, countdown=600)
    ids += [limited.delay(n).id for n in range(300)] + [single.delay().id]
    chain(limited.prepare(1), limited.prepare(2)).delay()
    redis.lpush("{rt:default}:ready", json.dumps({"task": "shop.foreign"}))
    counts = []
    assert admin.purge(" Default ", progress=counts.append) == len(ids) + 3 == counts[-1]
    assert set(ids) < set(ids_of(admin.jobs("cancelled")))
    assert admin.purge("default") == 0
    assert_nothing_left(redis_server)


def test_only_the_waiting_jobs_of_the_task_and_the_queue_are_touched():
    [dead], [running] = bury(1), send_many(1)
    hold(1)
    kept, other_queue = [], send_many(2, queue="mail")
    for _ in range(3):
        send_many(400)
        kept += send_many(400, "shop.other")
    send_many(1, countdown=60)
    assert admin.purge("default", "shop.work") == 1201
    assert ids_of(admin.jobs("ready")) == kept + other_queue
    assert [admin.job(it).state for it in (dead, running)] == ["dead", "running"]


def test_a_purge_that_is_stopped_can_go_on(redis_server):
    def stop(count):
        if count:
            raise KeyboardInterrupt

    send_many(1200)
    with pytest.raises(KeyboardInterrupt):
        admin.purge("default", progress=stop)
    assert admin.status()["queues"]["default"]["ready"] == admin.purge("default") == 700
    assert_nothing_left(redis_server)


def test_a_worker_runs_no_purged_job_and_sends_its_on_failure(shop, redis_server):
    app = shop("@task(on_failure=alarm)\ndef mail(n):\n    ledger.record('mailed', n)")
    admin.pause("default")
    app.worker()
    ids = app.run("[mail.delay(n) for n in range(5)]")
    assert app.json("purge", "default", "--task", "shop.tasks.mail")["cancelled"] == 5
    admin.resume("default")
    app.ledger.wait_for("alarm", count=5)
    assert (sorted(app.ledger.keys("alarm")), app.ledger.count("mailed")) == (sorted(ids), 0)


def test_an_action_happens_once_for_a_token_and_each_caller_gets_its_result():
    calls, together = [], threading.Barrier(4)

    def act(token):
        together.wait()
        return admin.once(token, lambda: {"ids": calls.append(token) or send_many(1)})

    with ThreadPoolExecutor(4) as pool:
        first, second, third, other = pool.map(act, "aaab")
    assert first == second == third != other and sorted(calls) == ["a", "b"]


def test_an_action_that_failed_can_be_tried_again_even_when_redis_is_full(redis):
    redis.config_set("maxmemory", 1)
    with pytest.raises(ZeroDivisionError):
        admin.once("a", lambda: 1 / 0)
    assert admin.once("a", lambda: {"n": 1}) == admin.once("a", lambda: {"n": 2}) == {"n": 1}


def test_a_purge_spares_the_callbacks_of_an_earlier_one_unless_it_names_them(redis):
    @task(name="shop.note")
    def note(failure): ...

    @task(on_failure=note)
    def mail(): ...

    mail.delay(), mail.using(countdown=60).delay()
    assert [admin.purge("default") for _ in range(2)] == [2, 0]
    assert [job.task for job in admin.jobs("ready")] == ["shop.note"] * 2
    assert admin.purge("default", "shop.note") == 2
    assert admin.purge("mistyped") == 0 and not redis.keys("*mistyped*")
