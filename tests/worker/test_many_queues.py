"""The list of queues: names that aren't any, very many, and those that nobody uses."""

import time

from redis_tasks.broker.queues import FORGET_AFTER
from tests.support.faults import assert_runs, wait_for_dead
from tests.support.waiting import wait_until

QUEUES = "{rt}:queues"
FEW_FILES = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh"]


def test_a_name_that_no_queue_can_have_is_ignored_with_a_warning(project, redis_server):
    app = project()
    redis_server.client.sadd(QUEUES, "at start")
    worker = app.worker()
    redis_server.client.sadd(QUEUES, "my queue", "", " mail", "a\nstop", "a}b", b"\xff")
    assert_runs(app, queue="new")
    worker.wait_for_output("'my queue'")
    app.run("work.using(timeout=0.1).delay('overdue', gate='never')")
    assert "JobTimeout" in wait_for_dead(app, redis_server)[0]["error"]
    assert set(app.json("status")["queues"]) == {"default", "new"}
    assert worker.stop() == 0
    assert worker.stderr.count("'my queue'") == 1


def test_a_thousand_empty_queues_cost_a_worker_nothing(project, redis_server):
    app = project()
    redis_server.client.sadd(QUEUES, *(f"q{number}" for number in range(1100)))
    worker = app.worker(wrapper=FEW_FILES)
    assert_runs(app, "first")
    assert_runs(app, "second", queue="q1099")
    assert redis_server.client.info("clients")["connected_clients"] < 20
    assert worker.stop() == 0


def test_a_thousand_queues_with_jobs_are_served(project, redis_server):
    app = project()
    worker = app.worker(wrapper=FEW_FILES)
    app.run("enqueue_many(work.using(queue=f'q{n:060}').prepare(n) for n in range(1100))")
    app.ledger.wait_for("end", count=1100, timeout=120)
    assert redis_server.client.info("clients")["connected_clients"] < 200

    last = f"q{1099:060}"
    redis_server.restart()
    app.run(f"work.using(queue={last!r}, countdown=1).delay('held', gate='go')")
    app.ledger.wait_for("start", "held", timeout=60)
    worker.family()[1].kill()
    app.ledger.open_gate("go")
    app.ledger.wait_for("end", "held", timeout=60)
    assert worker.stop() == 0


def test_a_queue_that_has_long_been_empty_is_forgotten_until_its_next_job(project, redis_server):
    app, client = project(), redis_server.client
    app.run("for queue in ('unused', 'recent', 'paused'): work.using(queue=queue).delay(queue)")
    app.run("work.using(queue='waiting', countdown=3600).delay(1)")
    app.burst()
    app.verb("pause", "paused")
    client.sadd(QUEUES, "by-hand")
    long_ago = time.time() - FORGET_AFTER - 60
    client.zadd(
        f"{QUEUES}:used", dict.fromkeys(["default", "unused", "paused", "waiting"], long_ago)
    )

    app.worker("--burst").wait()
    kept = {b"default", b"recent", b"paused", b"waiting", b"by-hand"}
    wait_until(lambda: client.smembers(QUEUES) == kept, "the queue to be forgotten")
    app.run("work.using(queue='unused').delay('again')")
    app.burst()
    assert "again" in app.ledger.keys("end")
