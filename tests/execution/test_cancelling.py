"""Cancelling a job, wherever it is."""

import time

from tests.support.job_control import assert_nothing_left, commands_run, error_of, wait_for_status

HELD = """
    @task(result_ttl=60, retries=3, backoff=0, on_failure=alarm)
    async def held(key: str, gate: str | None = None):
        with ledger.run(key):
            try:
                await hold(gate)
            except Exception:
                ledger.record("swallowed")
"""


def test_waiting_and_scheduled_jobs_never_run(shop, redis_server):
    app = shop(HELD)
    app.run("""
        variants = [{}, {"countdown": 3600}, {"priority": 5}]
        untracked = [work.using(**options).delay("untracked") for options in variants]
        tracked = [held.using(**options).delay("tracked") for options in variants]
        work.delay("kept")
    """)
    assert app.run("[job.cancel() for job in untracked + tracked]") == [True] * 6
    assert app.run("[job.status() for job in tracked]") == ["cancelled"] * 3
    assert "Cancelled" in error_of(app, "tracked[0].result()").message
    app.burst()
    assert app.ledger.keys("start") == ["kept"]
    assert sorted(app.ledger.keys("alarm")) == sorted(app.run("tracked"))
    assert app.run("[job.status() for job in tracked]") == ["cancelled"] * 3
    assert_nothing_left(redis_server)


def test_a_running_job_gets_cancelled_raised_in_it_and_no_retry(shop, is_async, redis_server):
    app = shop(HELD, is_async=is_async)
    app.worker()
    victim, _ = app.run("held.delay('victim', 'never'), held.delay('neighbour', 'go')")
    app.ledger.wait_for("start", count=2)
    app.verb("cancel", victim)
    wait_for_status(app, victim, "cancelled")
    [abort] = app.ledger.events("abort")
    assert abort.key == "victim"
    assert abort.data["error"] == ("CancelledError" if is_async else "Cancelled")
    app.ledger.open_gate("go")
    assert_nothing_left(redis_server)
    assert app.ledger.count("start") == 2 and app.ledger.keys("end") == ["neighbour"]
    assert [event.data["type"] for event in app.ledger.events("alarm")] == ["Cancelled"]


def test_an_untracked_job_on_the_main_thread_is_cancelled_too(shop, redis_server):
    app = shop()
    app.worker("-t", "1")
    app.run("job = work.delay('victim', gate='never'); work.delay('next')")
    app.ledger.wait_for("start", "victim")
    assert app.run("get_job(job.id).cancel()")
    app.ledger.wait_for("end", "next")
    assert app.ledger.keys("abort") == ["victim"]
    assert_nothing_left(redis_server)


def test_a_job_that_ignores_it_is_killed_after_five_seconds(shop, redis_server):
    source = """
    @task(result_ttl=60)
    def stubborn():
        ledger.record("start")
        while True:
            try:
                ledger.pass_gate("never")
            except Cancelled:
                ledger.record("ignored")
    """
    app = shop(source)
    app.worker()
    job_id = app.run("job = stubborn.delay(); job")
    app.ledger.wait_for("start")
    asked = time.monotonic()
    app.run("job.cancel()")
    wait_for_status(app, job_id, "cancelled")
    assert time.monotonic() - asked >= 5
    app.run("work.delay('after')")
    app.ledger.wait_for("end", "after")
    assert app.ledger.count("ignored") >= 1 and app.ledger.keys("start") == [None, "after"]
    assert_nothing_left(redis_server)


def test_a_job_cancelled_while_its_worker_is_dead_does_not_run_again(shop, redis_server):
    app = shop(HELD, LEASE=1)
    doomed = app.worker()
    job_id = app.run("job = held.delay('victim', 'never'); job")
    app.ledger.wait_for("start")
    doomed.kill()
    app.run("job.cancel()")
    app.burst()
    assert app.run("job.status()") == "cancelled"
    assert app.ledger.count("start") == 1 and app.ledger.keys("alarm") == [job_id]
    assert_nothing_left(redis_server)


def test_a_job_that_has_ended_keeps_its_result(shop, redis_server):
    app = shop(HELD)
    app.worker()
    app.run("job = held.delay('done'); job.result(30)")
    assert app.run("job.cancel(), job.status()") == [False, "succeeded"]
    assert_nothing_left(redis_server)


def test_cancelling_does_not_scan_the_queue(shop, redis_server):
    app = shop()
    app.run("jobs = enqueue_many(work.prepare(n) for n in range(20_000)); jobs[0].cancel()")
    redis_server.client.config_resetstat()
    app.run("jobs[10_000].cancel()")
    assert commands_run(redis_server) < 20
    scans = {"cmdstat_lrange", "cmdstat_lrem", "cmdstat_lpos"}
    assert not scans & redis_server.client.info("commandstats").keys()


def test_cancelling_finished_jobs_costs_later_jobs_nothing(shop, redis_server):
    app = shop()
    app.worker("-t", 1)

    def script_calls():
        redis_server.client.config_resetstat()
        ended = app.ledger.count("end")
        app.run("jobs = enqueue_many(work.prepare(n, seconds=0.006) for n in range(200))")
        app.ledger.wait_for("end", count=ended + 200)
        return redis_server.client.info("commandstats")["cmdstat_evalsha"]["calls"]

    before = script_calls()
    app.run("for n in range(1200): get_job(f'default.{n:020x}').cancel()")
    app.run("for job in jobs: job.cancel()")
    assert script_calls() < before * 1.25


def test_a_new_worker_knows_every_mark_among_many(shop):
    app = shop()
    app.run("""
        jobs = enqueue_many(work.prepare(n) for n in range(1500))
        for job in reversed(jobs[:-1]):
            job.cancel()
    """)
    app.burst()
    assert app.ledger.keys("start") == [1499]
