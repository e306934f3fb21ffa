"""Shared limits, fair keys and ordered keys."""

import signal

import pytest

from redis_tasks import ConfigurationError, Limit, task
from redis_tasks.testing import capture
from tests.support.job_control import assert_nothing_left, most_at_once
from tests.support.waiting import holds_for, wait_until


def tasks(preamble="", **options):
    declared = (
        f"""
    @task({given})
    async def {name}(key: str, number: int = 0, seconds: float = 0, gate: str = "", fails: int = 0):
        with ledger.run(f"{{key}}{{number}}", group=key, task={name!r}):
            await hold(gate)
            await asyncio.sleep(seconds)
            if current_job().attempt <= fails and not ledger.gate_is_open("mended"):
                raise ConnectionError
    """
        for name, given in options.items()
    )
    return f"\n    from redis_tasks import Limit, admin\n    {preamble}\n{''.join(declared)}"


def runs(app, belongs):
    """Return the starts and ends of the jobs whose start passes the test."""
    keys = {event.key for event in app.ledger.events("start") if belongs(event.data)}
    return [event for event in app.ledger.events() if event.key in keys]


# Shared limits


def test_tasks_share_a_limit_and_keep_their_own(shop, is_async, redis_server):
    limits = "api = Limit('api', concurrency=3); each = Limit('each', concurrency=1, key='{key}')"
    source = tasks(limits, read="limits=[api, each]", write="limits=[api], concurrency=2")
    app = shop(source, is_async=is_async)
    app.workers(2)
    app.run("""
        enqueue_many(read.prepare(key, n, 0.03) for n in range(10) for key in "abcd")
        enqueue_many(write.prepare("w", n, 0.03) for n in range(20))
    """)
    app.ledger.wait_for("end", count=60)
    assert most_at_once(app.ledger.events()) == 3
    assert most_at_once(runs(app, lambda data: data["task"] == "write")) <= 2
    for key in "abcd":
        assert most_at_once(runs(app, lambda data, key=key: data["group"] == key)) == 1
    assert_nothing_left(redis_server)


def test_tasks_share_a_rate(shop, redis_server):
    app = shop(tasks("api = Limit('api', '5/s')", read="limits=[api]", write="limits=[api]"))
    app.workers(2)
    app.run("for n in range(6): read.delay('r', n); write.delay('w', n)")
    app.ledger.wait_for("end", count=12)
    times = sorted(event.time for event in app.ledger.events("start"))
    assert min(last - first for first, last in zip(times, times[5:], strict=False)) >= 1
    assert_nothing_left(redis_server)


def test_a_job_holds_no_limit_while_it_waits_for_another(shop, redis_server):
    limits = "a, b = Limit('a', concurrency=1), Limit('b', concurrency=1)"
    app = shop(tasks(limits, both="limits=[a, b]", only_a="limits=[a]", only_b="limits=[b]"))
    app.worker()
    app.run("only_b.delay('b', gate='go'); both.delay('both'); only_a.delay('a'); None")
    app.ledger.wait_for("end", "a0")
    assert "both0" not in app.ledger.keys("start")
    app.ledger.open_gate("go")
    app.ledger.wait_for("end", "both0")
    assert_nothing_left(redis_server)


# Fair keys


def test_keys_take_turns(shop, is_async, redis_server):
    app = shop(tasks(act="fair=True, key='{key}'"), is_async=is_async)
    app.run("enqueue_many(act.prepare('a', n, 0.01) for n in range(30))")
    app.run("enqueue_many(act.prepare(key, n, 0.01) for key in 'bc' for n in range(2))")
    assert app.counts()["ready"] == 34 and app.counts()["latency"] > 0
    app.burst("-t", "1", "--coroutines", "1")
    assert app.ledger.keys("start")[:7] == ["a0", "b0", "c0", "a1", "b1", "c1", "a2"]
    assert app.ledger.count("end") == 34
    assert_nothing_left(redis_server)


def test_a_key_that_is_alone_gets_every_thread_and_a_newcomer_the_next_but_one(shop):
    app = shop(tasks(act="fair=True, key='{key}'"))
    app.workers(2, "-t", "2")
    app.run("enqueue_many(act.prepare('a', n, gate=f'go{n}') for n in range(2000))")
    app.ledger.wait_for("start", count=4)
    app.run("act.delay('b'); None")
    app.ledger.open_gate("go0")
    app.ledger.open_gate("go1")
    app.ledger.wait_for("end", "b0")


def test_fair_jobs_and_others_share_a_queue(shop):
    app = shop(tasks(act="fair=True, key='{key}'", plain=""))
    app.run("enqueue_many(t.prepare(t.name, n, 0.01) for t in (act, plain) for n in range(200))")
    app.worker("-t", "1")
    app.ledger.wait_for("end", count=40)
    assert {event.data["task"] for event in app.ledger.events("start")[:40]} == {"act", "plain"}


# Ordered keys

ORDERED = tasks(act="ordered=True, key='{key}', retries=1, backoff=0.2")


def test_a_retry_keeps_its_place_and_holds_up_no_other_key(shop, is_async, redis_server):
    app = shop(ORDERED, is_async=is_async)
    app.workers(2)
    app.run("enqueue_many(act.prepare(k, n, fails=int(n == 1)) for n in range(4) for k in 'ab')")
    app.ledger.wait_for("end", count=8)
    for key in "ab":
        events = runs(app, lambda data, key=key: data["group"] == key)
        assert [event.key[1:] for event in events if event.kind == "start"] == [*"01123"]
        assert most_at_once(events) == 1
    assert_nothing_left(redis_server)


def test_a_crash_keeps_the_order(shop, redis_server):
    app = shop(ORDERED, LEASE=1)
    worker = app.worker()
    app.run("act.delay('a', 0, gate='go'); act.delay('a', 1); None")
    app.ledger.wait_for("start")
    worker.signal_all(signal.SIGKILL)
    app.ledger.open_gate("go")
    app.worker()
    app.ledger.wait_for("end", "a1")
    assert app.ledger.keys("start") == ["a0", "a0", "a1"]


@pytest.mark.parametrize("verb", ["retry", "delete"])
def test_a_dead_job_holds_its_key(shop, redis_server, verb):
    app = shop(tasks(act="ordered=True, key='{key}'"))
    app.run("act.delay('a', 0, fails=9); act.delay('a', 1); act.delay('b'); None")
    app.burst()
    app.worker()
    holds_for(0.3, lambda: sorted(app.ledger.keys("start")) == ["a0", "b0"])
    app.ledger.open_gate("mended")
    assert app.run(f"admin.{verb}(all=True)") == 1
    app.ledger.wait_for("end", "a1")
    assert app.ledger.keys("start")[2:] == ["a0"] * (verb == "retry") + ["a1"]
    assert_nothing_left(redis_server)


def test_cancelling_the_job_that_has_the_key_lets_the_next_one_start(shop, redis_server):
    app = shop(tasks(act="ordered=True, retries=1, backoff=600"))
    app.worker()
    app.run("jobs = [act.delay('a', n, fails=int(n == 0)) for n in range(3)]")
    wait_until(lambda: app.counts()["scheduled"] == 1)
    app.run("jobs[1].cancel(); jobs[0].cancel()")
    app.ledger.wait_for("end", "a2")
    assert app.ledger.keys("start") == ["a0", "a2"]
    assert_nothing_left(redis_server)


def test_all_three_combine(shop, redis_server):
    options = "fair=True, ordered=True, key='{key}', limits=[api], retries=1, backoff=0"
    app = shop(tasks("api = Limit('api', '1000/s', 2)", act=options))
    app.workers(2)
    app.run(
        "enqueue_many(act.prepare(k, n, 0.005, fails=n % 2) for k in 'abcde' for n in range(8))"
    )
    app.ledger.wait_for("end", count=40)
    assert most_at_once(app.ledger.events()) <= 2
    for key in "abcde":
        numbers = [each[1:] for each in app.ledger.keys("start") if each[0] == key]
        assert numbers == sorted(numbers)
    assert_nothing_left(redis_server)


def test_a_test_drains_them_all(connect, redis_server):
    connect(redis_server.url)
    ran, hourly = [], Limit("hourly", "2/h")
    act = task(lambda key: ran.append(key), name="act", fair=True, key="{key}", limits=[hourly])
    with capture() as queue:
        for key in "aaab":
            act.delay(key)
        assert len(queue.jobs) == 4
        queue.drain()
        assert ran == ["a", "b"]
        queue.drain(scheduled=True)
    assert ran == [*"abaa"]


API = Limit("api", concurrency=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fair": True}, "fair needs a key"),
        ({"fair": True, "key": "{n}", "priority": 1}, "drop priority"),
        ({"ordered": True, "debounce": 5}, "drop countdown, eta, debounce"),
        ({"ordered": True, "concurrency": 2}, "drop concurrency"),
        ({"limits": ["api"]}, "expected a list of Limit"),
        ({"limits": [API, API]}, "a name of its own"),
        ({"limits": [API], "key": "{n}"}, "key has no effect"),
        ({"limits": [API], "queue": "other"}, "needs that task's queue"),
        ({"limits": [Limit("api", concurrency=3)]}, "has a different limit named 'api'"),
        ({"limits": [Limit("each", "1/s", key="{m}")]}, "names no parameter"),
    ],
)
def test_options_that_make_no_sense_are_refused(connect, redis_server, options, message):
    connect(redis_server.url)
    task(lambda: None, name="first", limits=[API])
    with pytest.raises(ConfigurationError, match=message):
        task(lambda n: None, name="second", **options)


def test_a_bad_limit_is_refused():
    with pytest.raises(ConfigurationError, match="give it rate_limit or concurrency"):
        Limit("api")
    with pytest.raises(ConfigurationError, match="rate_limit: expected a rate"):
        Limit("api", "fast")
