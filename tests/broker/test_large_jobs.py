"""Large arguments are stored beside their job, and live and die with it."""

import signal
from contextlib import closing

import pytest

from redis_tasks import admin, enqueue_many, send, task
from redis_tasks.app.application import current_app
from redis_tasks.broker.consumer import Consumer
from redis_tasks.execution.attempt import Attempt
from redis_tasks.testing import capture
from tests.support.job_control import assert_nothing_left
from tests.support.job_states import ids_of
from tests.support.waiting import wait_until

TASKS = """
from decimal import Decimal

TEXT = 'é",\\"id":"' * 5000

@task(retries=1, backoff=lambda attempt: 0, on_failure=alarm)
async def load(text: str, price: Decimal, fails: int = 0, gate: str = ""):
    ledger.record("saw", current_job().id, whole=(text, price) == (TEXT, Decimal("1.50")))
    await hold(gate)
    if current_job().attempt <= fails and not ledger.gate_is_open("fixed"):
        raise ValueError

def big(**more):
    return load.prepare(TEXT, Decimal("1.50"), **more)
"""


def test_they_last_through_retries_death_and_a_crash(shop, is_async, redis, redis_server):
    app = shop(TASKS, is_async=is_async, LEASE=1)
    sent = "enqueue_many([work.prepare(1), big(), big(fails=1), big(fails=9), big(fails=9), big()])"
    _, _, _, retried, deleted, cancelled = app.run(sent)
    assert max(map(len, redis.lrange("{rt:default}:ready", 0, -1))) < 200
    assert admin.cancel(cancelled)
    first = app.worker()
    app.wait_for_counts(dead=2)
    assert all(len(each.data["args"]) > 40_000 for each in app.ledger.wait_for("alarm", count=3))
    assert len(admin.job(deleted).args["text"]) > 40_000

    crashed = app.run("big(gate='go').delay()")
    app.ledger.wait_for("saw", crashed)
    first.signal(signal.SIGKILL)
    first.wait()
    app.ledger.open_gate("fixed"), app.ledger.open_gate("go")
    assert (admin.retry(retried), admin.delete(deleted)) == (1, 1)
    second = app.worker()
    wait_until(lambda: {admin.job(it).state for it in (retried, crashed)} == {"succeeded"})
    assert {each.data["whole"] for each in app.ledger.wait_for("saw", count=9)} == {True}
    assert admin.job(crashed).shortened and str(admin.job(crashed).args["price"]) == "1.50"
    assert second.stop() == 0
    assert_nothing_left(redis_server)


@pytest.mark.parametrize("lost", [b"MSET", b"MGET"])
def test_a_lost_reply_neither_repeats_a_job_nor_leaves_its_arguments(
    shop, relay, redis_server, lost
):
    app = shop(TASKS, URL=relay.url)
    worker = app.worker()
    relay.swallow_reply(request=lost, reset=True)
    job_id = app.run("big().delay()")
    app.ledger.wait_for("saw", job_id)
    assert worker.stop() == 0
    assert_nothing_left(redis_server)
    assert app.ledger.count("saw") == 1


def test_they_are_searched_and_purged(redis, redis_server):
    job = send("shop.work", {"text": "x" * 50_000 + "Needle"})
    send("shop.work", {"text": "x" * 50_000})
    assert ids_of(admin.jobs(search="needle")) == [job.id]
    assert admin.purge("default") == 2
    assert_nothing_left(redis_server)


def test_a_claim_counts_their_size(redis):
    for _ in range(5):
        send("shop.work", {"text": "x" * 3_000_000})
    broker = current_app().broker
    with closing(broker.client()) as client:
        assert (
            len(Consumer(client, broker.keys("default"), "c", 60, Attempt).exchange(5).claimed) == 3
        )


def test_a_job_whose_arguments_were_deleted_is_dead_and_never_runs(project, redis):
    app = project("@task\ndef note(text=''):\n    ledger.record('ran', len(text))")
    job_id = app.run("note.delay('x' * 50_000)")
    redis.delete(f"{{rt:default}}:args:{job_id}")
    app.burst()
    assert (admin.job(job_id).state, app.ledger.count("ran")) == ("dead", 0)


def test_a_test_sees_and_runs_them(connect):
    connect("redis://127.0.0.1:1")
    seen = []

    @task
    def note(text: str = ""):
        seen.append(len(text))

    with capture() as queue:
        enqueue_many([note.prepare("x" * 50_000), note.using(meta={"a": "x" * 50_000}).prepare()])
        assert [len(job.args.get("text", "")) for job in queue.jobs] == [50_000, 0]
        queue.drain()
    assert seen == [50_000, 0]


def test_they_stay_whole_in_a_send_with_a_job_that_has_a_route(shop):
    app = shop(TASKS)
    app.run("enqueue_many([big(), work.using(priority=1).prepare(1), big()])")
    app.burst()
    assert [each.data["whole"] for each in app.ledger.events("saw")] == [True, True]


def test_eager_runs_them(shop):
    app = shop(TASKS, EAGER=True)
    app.run("big().delay()")
    assert [each.data["whole"] for each in app.ledger.events("saw")] == [True]
