"""`rate_limit`, `concurrency` and `key`, across workers."""

import json
import signal

import pytest

from tests.support.job_control import assert_nothing_left, commands_run, most_at_once
from tests.support.waiting import holds_for, wait_until


def call(options):
    return f"""
    @task({options})
    async def call(key: int, seconds: float = 0, gate: str | None = None, fail: bool = False):
        with ledger.run(key):
            await hold(gate)
            await asyncio.sleep(seconds)
            if fail:
                raise ConnectionError
    """


def shortest_span(app, starts):
    """The least time in which so many jobs started."""
    times = sorted(event.time for event in app.ledger.events("start"))
    return min(last - first for first, last in zip(times, times[starts - 1 :], strict=False))


def test_no_window_holds_more_starts_than_the_rate(shop, is_async, redis_server):
    app = shop(call("rate_limit='10/s'"), is_async=is_async)
    app.workers(2)
    app.run("enqueue_many(call.prepare(n) for n in range(5)); time.sleep(0.6)")
    app.run("enqueue_many(call.prepare(n) for n in range(5, 30))")
    app.ledger.wait_for("end", count=30)
    assert shortest_span(app, 11) >= 1
    assert_nothing_left(redis_server)


def test_a_backlog_does_not_save_up_starts(shop):
    app = shop(call("rate_limit='3/s'"))
    app.run("enqueue_many(call.prepare(n) for n in range(7)); time.sleep(1.2)")
    app.worker("-t", "1")
    app.ledger.wait_for("end", count=7)
    assert shortest_span(app, 4) >= 1
    assert app.ledger.keys("start") == list(range(7))


def test_retries_count_as_starts(shop):
    app = shop(call("rate_limit='2/s', retries=4, backoff=0"))
    app.worker()
    app.run("call.delay(1, fail=True)")
    app.ledger.wait_for("abort", count=5)
    assert shortest_span(app, 3) >= 1


def test_a_rate_counts_starts_and_not_ends(shop):
    app = shop(call("rate_limit='2/s'"))
    app.worker()
    app.run("enqueue_many(call.prepare(n, gate='never') for n in range(4))")
    app.ledger.wait_for("start", count=4)
    assert app.ledger.count("end") == 0


def test_concurrency_is_exact_across_workers(shop, is_async, redis_server):
    app = shop(call("concurrency=3"), is_async=is_async)
    app.workers(2)
    app.run("enqueue_many(call.prepare(n, 0.01, 'go') for n in range(60))")
    app.ledger.wait_for("start", count=3)
    app.ledger.open_gate("go")
    app.ledger.wait_for("end", count=60)
    assert most_at_once(app.ledger.events()) == 3
    assert_nothing_left(redis_server)


def test_limited_jobs_wait_in_order_and_by_priority(shop):
    app = shop(call("concurrency=1"))
    app.worker()
    app.run("call.delay(0, gate='go')")
    app.ledger.wait_for("start")
    app.run("enqueue_many(call.prepare(n) for n in range(2, 30)); call.using(priority=1).delay(1)")
    app.ledger.open_gate("go")
    app.ledger.wait_for("end", count=30)
    assert app.ledger.keys("start") == list(range(30))


def test_each_key_has_a_limit_of_its_own(shop, redis_server):
    app = shop(call("concurrency=1, key='user {key}'"))
    app.worker()
    app.run("enqueue_many(call.prepare(key, 0.01, 'go') for key in (1, 2, 3) for _ in range(5))")
    app.ledger.wait_for("start", count=3)
    app.run("call.using(key='urgent').delay(4)")
    app.ledger.wait_for("end", 4)
    app.ledger.open_gate("go")
    assert_nothing_left(redis_server)
    assert app.ledger.count("end") == 16
    assert [most_at_once(app.ledger.events(key=key)) for key in (1, 2, 3)] == [1, 1, 1]


def test_100_000_limited_jobs_hold_up_nothing_and_cause_no_busy_loop(shop, redis_server):
    app = shop(call("rate_limit='1/h'"))
    app.run("enqueue_many(call.prepare(n) for n in range(100_000)); work.delay('other')")
    app.worker()
    app.ledger.wait_for("end", count=2)
    before = commands_run(redis_server)
    holds_for(2, lambda: app.ledger.count("start") == 2)
    assert commands_run(redis_server) - before < 500  # those within scripts count too
    assert app.counts()["ready"] == 99_999


@pytest.mark.smoke
def test_the_slot_comes_back_with_a_killed_workers_job(shop, redis_server):
    app = shop(call("concurrency=1"), LEASE=1)
    doomed = app.worker()
    app.run("call.delay(1, gate='go'), call.delay(2)")
    app.ledger.wait_for("start")
    doomed.kill()
    app.worker()
    app.ledger.wait_for("start", 1, count=2)
    app.ledger.open_gate("go")
    assert_nothing_left(redis_server)
    assert app.ledger.keys("start") == [1, 1, 2]


def test_no_slot_outlives_its_job(shop, redis_server):
    app = shop(call("concurrency=1"))
    app.run("""
        call.delay(1, fail=True)
        call.using(timeout=0.1).delay(2, gate="never")
        call.using(expires=0.001).delay(3)
        call.delay(4).cancel()
        running = call.delay(5, gate="never")
        call.delay(6, gate="go")
        call.delay(7)
    """)
    worker = app.worker("--grace", "0")
    app.ledger.wait_for("start", 5)
    app.run("running.cancel()")
    app.ledger.wait_for("start", 6)
    worker.signal(signal.SIGTERM)
    worker.wait()
    app.ledger.open_gate("go")
    app.burst()
    assert app.ledger.keys("start") == [1, 2, 5, 6, 6, 7]
    app.verb("delete", "--all")
    assert_nothing_left(redis_server)


def test_the_limit_holds_for_jobs_from_another_language(shop, redis_server):
    app = shop(call("concurrency=1"))
    jobs = [{"task": "shop.tasks.call", "args": {"key": n, "seconds": 0.02}} for n in range(10)]
    redis_server.client.lpush("{rt:default}:ready", *map(json.dumps, jobs))
    app.burst()
    assert sorted(app.ledger.keys("end")) == list(range(10))
    assert most_at_once(app.ledger.events()) == 1
    assert_nothing_left(redis_server)


def test_limited_jobs_wait_behind_a_backlog_only_once(shop):
    app = shop(call("concurrency=1"))
    source = """
        enqueue_many(work.prepare("plain", seconds=0.05) for _ in range(100))
        enqueue_many(call.prepare(n) for n in range(50))
        enqueue_many(work.prepare("plain", seconds=0.05) for _ in range(2000))
    """
    app.run(source)
    app.worker()
    app.ledger.wait_for("end", 49)
    starts = app.ledger.keys("start")
    assert [key for key in starts if key != "plain"] == list(range(50))
    assert starts.index(0) >= 92, "a job that hasn't waited at its limit jumps no queue"
    assert starts.index(49) < 1000


def test_a_backlog_does_not_lower_a_rate(shop):
    app = shop(call("rate_limit='10/s'"))
    app.run("enqueue_many(call.prepare(n) for n in range(30))")
    app.run("enqueue_many(work.prepare('plain', seconds=0.05) for _ in range(5000))")
    app.worker()
    app.ledger.wait_for("end", 29)
    assert app.counts()["ready"] > 0
    starts = [event.time for event in app.ledger.events("start") if event.key != "plain"]
    assert all(later - earlier >= 1 for earlier, later in zip(starts, starts[10:], strict=False))


def test_a_flood_of_limited_jobs_starves_no_other(shop):
    app = shop(call("concurrency=1"))
    app.run("enqueue_many(call.prepare(n, 0.02) for n in range(5000))")
    app.run("enqueue_many(work.prepare('plain') for _ in range(100))")
    app.worker("-t", 1)
    app.ledger.wait_for("end", "plain", count=100)
    assert app.ledger.count("end") < 1000


def test_jobs_that_go_ahead_of_a_backlog_are_listed_and_keep_their_order(shop):
    app = shop(call("concurrency=3"))
    app.run("enqueue_many(call.prepare(n, gate='go' if n == 2 else None) for n in range(20))")
    app.run("enqueue_many(work.prepare('plain') for _ in range(20))")
    app.worker("-t", 1)
    app.ledger.wait_for("end", count=2)
    wait_until(lambda: len(app.json("jobs", "ready")) == app.counts()["ready"])
    app.ledger.open_gate("go")
    app.ledger.wait_for("end", count=40)
    assert [key for key in app.ledger.keys("start") if key != "plain"] == list(range(20))
