"""Higher priorities first, and first in, first out within one."""

import random

from tests.support.job_control import assert_nothing_left
from tests.support.waiting import wait_until


def test_jobs_start_by_priority_and_then_in_order(shop, redis_server):
    levels = random.Random(1).choices([-100, -1, 0, 1, 7, 100], k=300)
    app = shop()
    app.run(f"enqueue_many(work.using(priority=p).prepare(n) for n, p in enumerate({levels}))")
    assert app.counts()["ready"] == len(app.json("jobs", "ready", "--limit", "300")) == 300
    app.burst("-t", "1")
    assert app.ledger.keys("start") == sorted(range(300), key=lambda n: -levels[n])
    assert_nothing_left(redis_server)


def test_a_priority_wakes_every_idle_worker_that_is_needed(shop, redis_server):
    app = shop(LEASE=600)
    app.workers(2, "-t", "1")
    wait_until(lambda: redis_server.blocked_clients() == 2)
    app.run("enqueue_many(work.using(priority=p).prepare(p, gate='go') for p in (5, -5))")
    assert len({event.worker for event in app.ledger.wait_for("start", count=2)}) == 2


def test_a_delay_a_retry_and_a_revival_keep_the_priority(shop):
    source = """
    @task(priority=5, retries=1, backoff=0)
    def urgent():
        ledger.record("start", "urgent")
        if not ledger.gate_is_open("fixed"):
            raise ConnectionError
    """
    app = shop(source)
    backlog = "enqueue_many(work.prepare(n, 0.05) for n in range(5))"
    app.run(f"{backlog}; urgent.using(countdown=0.01).delay()")
    app.burst("-t", "1")
    first, *later, _last = app.ledger.keys("start")
    assert first == "urgent" and "urgent" in later  # or its retry would have come last
    app.ledger.open_gate("fixed")
    app.run(backlog)
    app.verb("retry", "--all")
    app.burst("-t", "1")
    assert app.ledger.keys("start")[7] == "urgent"
