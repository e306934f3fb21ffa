"""A Redis that is full, or that may evict."""

import pytest

from tests.support.faults import (
    READY,
    TASKS,
    assert_runs,
    refusal_to_start,
    wait_until_empty,
)
from tests.support.project import SnippetError
from tests.support.sources import combine
from tests.support.waiting import holds_for

MIXED = """
    @task
    def bulky(key: int, padding: str):
        ledger.record("end", key)

    @task(retries=1, backoff=0.01)
    def failing():
        raise ValueError("out of stock")
"""


def make_full(server):
    """So full that nothing a worker removes makes room."""
    server.client.config_set("maxmemory", 1)


def test_a_redis_filled_by_jobs_refuses_sends_and_is_drained(project, start_redis):
    server = start_redis(maxmemory="4mb")
    app = project(combine(TASKS, MIXED), URL=server.url)
    accepted, error = app.run("""
        try:
            for key in range(10_000):
                bulky.delay(key, "x" * 20_000)
        except redis_tasks.BrokerUnavailable as refusal:
            error = str(refusal)
        key, error
    """)
    assert "out of memory" in error and "may have been sent" not in error
    assert server.client.llen(READY) == accepted > 0
    app.burst()
    assert sorted(app.ledger.keys("end")) == list(range(accepted))
    assert app.run("try_to_send('room again')")[0] is None


@pytest.mark.parametrize(
    "sending",
    [
        "work.delay(1)",
        "work.using(countdown=60).delay(1)",
        "work.using(queue='new').delay(1)",
        "work.delay('x' * 20_000)",
        "enqueue_many(work.prepare(n) for n in range(3))",
    ],
)
def test_every_kind_of_send_to_a_full_redis_fails_at_once(project, redis_server, sending):
    app = project(SEND_TIMEOUT=600)
    app.run("work.delay('before')")
    make_full(redis_server)
    with pytest.raises(SnippetError, match=r"BrokerUnavailable.*out of memory"):
        app.run(sending)
    redis_server.client.config_set("maxmemory", 0)
    assert {"ready": 1, "scheduled": 0}.items() <= app.counts().items()


def test_on_a_full_redis_a_worker_starts_retries_buries_and_recovers(project, redis_server):
    app = project(combine(TASKS, MIXED), LEASE=2)
    killed = app.worker()
    app.run("work.delay('orphan', gate='go')")
    app.ledger.wait_for("start")
    killed.kill()
    app.run("work.delay('plain'); work.using(countdown=1).delay('delayed'); failing.delay()")
    make_full(redis_server)
    app.ledger.open_gate("go")
    worker = app.worker()
    wait_until_empty(redis_server)
    assert sorted(app.ledger.keys("end")) == ["delayed", "orphan", "plain"]
    assert worker.stop() == 0
    assert app.counts()["dead"] == 1
    app.verb("delete", "--all")
    assert app.counts()["dead"] == 0


def test_an_idle_worker_polls_a_full_redis_without_spinning(project, redis_server):
    app = project()
    app.worker()
    make_full(redis_server)
    redis_server.client.client_kill_filter(_type="normal")
    redis_server.client.config_resetstat()

    def exchanges():
        return redis_server.client.info("commandstats").get("cmdstat_evalsha", {"calls": 0})

    holds_for(2, lambda: exchanges()["calls"] < 100)
    redis_server.client.config_set("maxmemory", 0)
    assert_runs(app)


def test_a_worker_refuses_a_server_that_may_evict_jobs(project, start_redis, front_end):
    server = start_redis(maxmemory="50mb", maxmemory_policy="allkeys-lru")
    line = refusal_to_start(project("", front_end, URL=server.url))
    assert all(word in line for word in ("allkeys-lru", "noeviction", "ALLOW_EVICTION"))


@pytest.mark.parametrize(("policy", "allowed"), [("allkeys-lfu", True), ("volatile-lru", False)])
def test_a_worker_starts_where_eviction_is_allowed_or_spares_jobs(
    project, start_redis, policy, allowed
):
    server = start_redis(maxmemory="50mb", maxmemory_policy=policy)
    app = project(URL=server.url, ALLOW_EVICTION=allowed)
    app.worker()
    assert_runs(app)


def test_dead_jobs_with_megabyte_messages_take_little_room(project, redis_server):
    source = """
        @task
        def verbose():
            raise ValueError("x" * 1_000_000)
    """
    app = project(source)
    app.run("enqueue_many(verbose.prepare() for _ in range(200))")
    app.burst("-l", "critical")
    errors = redis_server.client.hvals("{rt:default}:dead:errors")
    assert len(errors) == 200 and max(map(len, errors)) < 10_000
    app.verb("retry", "--all")
    assert redis_server.client.llen(READY) == 200


@pytest.mark.parametrize("options", ["unique=True", "debounce=60", "rate_limit='1/h'"])
def test_sends_that_begin_with_a_removal_do_not_fill_redis_past_its_limit(
    project, start_redis, options
):
    server = start_redis(maxmemory="4mb")
    app = project(f"@task({options})\ndef bulky(key: int, padding: str): ...", URL=server.url)
    with pytest.raises(SnippetError, match=r"BrokerUnavailable.*out of memory"):
        app.run("for key in range(1500): bulky.delay(key, 'x' * 20_000)")
    assert server.client.info("memory")["used_memory"] < 5 * 2**20
