"""Connections go silent, break, or lose one reply."""

import signal
import time

import pytest

from tests.support.faults import (
    READY,
    TASKS,
    assert_runs,
    held,
    load,
    more,
    repeats,
    wait_until_empty,
    wait_until_idle,
)
from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until

silent_or_reset = pytest.mark.parametrize("reset", [False, True], ids=["silent", "reset"])


def test_after_its_connections_go_silent_a_worker_runs_the_next_job_within_7_s(
    project, redis_server, relay, record_property
):
    app = project(URL=relay.url)
    app.worker()
    assert_runs(app, "before")
    wait_until_empty(redis_server)
    wait_until_idle(redis_server)
    relay.silence()
    silenced = time.time()
    redis_server.client.lpush(READY, '{"task": "shop.tasks.work", "args": {"key": "after"}}')
    [start] = app.ledger.wait_for("start", "after")
    record_property("seconds", start.time - silenced)
    assert start.time - silenced < 7
    wait_until_empty(redis_server)
    assert app.ledger.keys("start") == ["before", "after"]


@pytest.mark.parametrize("fault", ["silence", "reset"])
def test_broken_connections_under_load_lose_and_repeat_nothing(project, redis_server, relay, fault):
    app = project(TASKS, URL=relay.url, LEASE=3, SEND_TIMEOUT=3)
    worker = app.worker("-p", 2)
    with load(app):
        for _ in range(3):
            getattr(relay, fault)()
            more(app, "end")
    wait_until_empty(redis_server)
    assert repeats(app) == 0
    assert worker.stop() == 0


@silent_or_reset
@pytest.mark.parametrize(
    "sending",
    [
        "[work.delay(f'job-{n}') for n in range(3)]",
        "[work.using(countdown=0.01).delay(f'job-{n}') for n in range(3)]",
        "enqueue_many(work.prepare(f'job-{n}') for n in range(3))",
        "[work.using(meta={'padding': 'x' * 20_000}).delay(f'job-{n}') for n in range(3)]",
    ],
    ids=["plain", "delayed", "bulk", "large"],
)
def test_a_lost_reply_to_a_send_adds_no_job(project, relay, reset, sending):
    app = project(URL=relay.url, SEND_TIMEOUT=3)
    lost = relay.swallow_reply(request=b"job-1", reset=reset)
    app.run(sending)
    assert lost.is_set()
    app.burst("-t", 1)
    assert app.ledger.keys("start") == ["job-0", "job-1", "job-2"]


@silent_or_reset
@pytest.mark.parametrize("command", [b"BLMOVE", b"EVAL"], ids=["wait", "claim"])
def test_a_lost_reply_that_held_a_job_neither_loses_nor_repeats_it(
    project, redis_server, relay, reset, command
):
    app = project(URL=relay.url, LEASE=3)
    app.worker()
    wait_until_idle(redis_server)
    lost = relay.swallow_reply(request=command, reply=b"job-0", reset=reset)
    app.run("enqueue_many(work.prepare(f'job-{n}') for n in range(20))")
    app.ledger.wait_for("end", count=20)
    wait_until_empty(redis_server)
    assert lost.is_set()
    assert sorted(app.ledger.keys("start")) == sorted(f"job-{n}" for n in range(20))


@silent_or_reset
def test_a_lost_reply_to_an_acknowledgement_repeats_nothing(project, redis_server, relay, reset):
    app = project(URL=relay.url, LEASE=3)
    app.run("work.delay('first', gate='go'); work.delay('second')")
    app.worker("-t", 1)
    app.ledger.wait_for("start", "first")
    lost = relay.swallow_reply(reply=b"second", reset=reset)  # one exchange settles and claims
    app.ledger.open_gate("go")
    app.ledger.wait_for("end", "second")
    wait_until_empty(redis_server)
    assert lost.is_set()
    assert app.ledger.keys("start") == ["first", "second"]


@silent_or_reset
def test_a_lost_reply_to_a_failure_adds_no_attempt(project, redis_server, relay, reset):
    source = """
        @task(retries=1, backoff=0.01)
        def fail():
            ledger.record("attempt", current_job().attempt)
            raise ValueError("out of stock")
    """
    app = project(source, URL=relay.url, LEASE=3)
    app.worker()
    settlements = b'"place"', b'"dead_letter"'
    lost = [relay.swallow_reply(request=each, reset=reset) for each in settlements]
    app.run("fail.delay()")
    wait_until(lambda: all(reply.is_set() for reply in lost), "both replies to be lost")
    assert_runs(app)
    wait_until_empty(redis_server)
    assert app.ledger.keys("attempt") == [1, 2]
    assert app.counts()["dead"] == 1


def test_a_lost_reply_among_identical_jobs_without_ids_changes_no_count(
    project, redis_server, relay
):
    app = project(URL=relay.url, LEASE=3)
    app.worker()
    lost = relay.swallow_reply(request=b'"place"', reset=True)
    redis_server.client.lpush(READY, *['{"task": "shop.tasks.work", "args": {"key": 1}}'] * 30)
    app.ledger.wait_for("end", count=30)
    wait_until_empty(redis_server)
    assert lost.is_set()
    assert app.ledger.count("start") == 30


def cut_as_a_job_returns(app, relay, *flags):
    worker = app.worker(*flags)
    app.run("work.delay('once', gate='go')")
    app.ledger.wait_for("start")
    relay.refuse()
    app.ledger.open_gate("go")
    app.ledger.wait_for("end")
    worker.wait_for_output("queue default")
    return worker


@pytest.mark.parametrize("stopping", [False, True], ids=["running", "stopping"])
def test_an_acknowledgement_is_retried_until_redis_is_back(project, redis_server, relay, stopping):
    app = project(URL=relay.url)
    worker = cut_as_a_job_returns(app, relay)
    if stopping:
        worker.signal(signal.SIGTERM)
    assert len(held(redis_server)) == 1
    relay.restore()
    wait_until_empty(redis_server)
    assert worker.stop() == 0
    app.burst()
    assert app.ledger.count("start") == 1


def test_a_stop_that_cannot_acknowledge_says_so_and_fails(project, redis_server, relay):
    app = project(URL=relay.url, LEASE=2)
    worker = cut_as_a_job_returns(app, relay, "--grace", 0.5)
    assert worker.stop() != 0
    assert "weren't acknowledged" in worker.stderr
    assert len(held(redis_server)) == 1


def test_fetching_resumes_after_three_restarts_in_a_row(project, start_redis):
    server = start_redis(appendonly="yes", appendfsync="always")
    app = project(TASKS, URL=server.url)
    worker = app.worker()
    with load(app):
        for _ in range(3):
            server.kill()
            server.start()
    wait_until_empty(server)
    assert repeats(app) == 0
    assert worker.stop() == 0


def test_everyone_leaves_a_demoted_server_when_its_address_has_moved_on(
    project, redis_server, start_redis, relay
):
    """As a managed service fails over: the name leads elsewhere, and old connections stay open."""
    app = project(URL=relay.url)
    app.worker()
    assert_runs(app, "before")
    wait_until_idle(redis_server)
    relay.target_port = start_redis().port
    redis_server.client.replicaof(HOST, free_port())
    assert_runs(app, "after")


def test_a_worker_waits_out_a_demotion_of_its_server(project, redis_server, start_redis):
    app = project(TASKS)
    worker = app.worker()
    wait_until_idle(redis_server)
    redis_server.client.replicaof(HOST, start_redis().port)
    worker.wait_for_output("read only")
    assert "read only" in app.run("try_to_send('refused')")[0]
    redis_server.client.replicaof("NO", "ONE")
    assert_runs(app)
