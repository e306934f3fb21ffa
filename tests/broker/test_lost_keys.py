"""Nothing that a process or another key remembers outlives what Redis holds."""

import pytest

from tests.support.cluster import Cluster
from tests.support.faults import READY, wait_until_empty
from tests.support.sources import program

SOURCE = """
    @task(unique=True)
    def refresh(key: int):
        ledger.record("end", key)

    @task(concurrency=1)
    def alone(key: int):
        ledger.record("end", key)
"""
SENDS = [
    "work.using(queue='mail').delay('after')",
    "work.using(queue='mail', priority=1).delay('after')",
    "work.using(queue='mail', meta={'large': 'x' * 20_000}).delay('after')",
    "enqueue_many([work.using(queue='mail').prepare('after')] * 2)",
]


@pytest.mark.parametrize("sending", SENDS)
@pytest.mark.parametrize("loss", [["FLUSHDB"], ["DEL", "{rt}:queues"]], ids=["all", "the list"])
def test_a_queue_is_listed_again_by_the_next_send(project, redis_server, loss, sending):
    app = project()
    app.run("work.using(queue='mail').delay('before')")
    redis_server.client.execute_command(*loss)
    app.run(sending)
    assert app.counts("mail")["ready"] > 0
    app.burst()
    assert "after" in app.ledger.keys("end")


def test_a_queue_is_listed_again_on_a_cluster(project, start_redis):
    cluster = Cluster(start_redis)
    app = project(URL=cluster.url)
    app.run("work.using(queue='mail').delay('before')")
    for shard in cluster.shards:
        shard.client.flushall()
    app.run(SENDS[0])
    app.burst()
    assert app.ledger.keys("end") == ["after"]


@pytest.mark.parametrize("others", [0, 5, 5000])
@pytest.mark.parametrize("priority", [0, 3])
def test_a_call_does_not_merge_into_a_job_that_was_deleted(project, redis_server, others, priority):
    app = project(SOURCE)
    app.run(f"refresh, work = refresh.using(priority={priority}), work.using(priority={priority})")
    gone = app.run("refresh.delay(1)")
    assert redis_server.client.delete(READY, f"{READY}:3") == 1
    app.run(f"enqueue_many(work.prepare('other') for _ in range({others}))")
    new, again = app.run("refresh.delay(1), refresh.delay(1)")
    assert gone != new == again
    assert app.counts()["ready"] == others + 1


def test_a_call_merges_into_a_job_anywhere_in_a_long_queue(project):
    app = project(SOURCE)
    first = app.run("""
        jobs = []
        for key in range(12):
            jobs.append(refresh.delay(key))
            time.sleep(0.002)
            enqueue_many(work.prepare('other') for _ in range(49))
        jobs
    """)
    assert app.run("[refresh.delay(key) for key in range(12)]") == first


def test_a_job_that_was_deleted_does_not_keep_its_place_at_a_limit(project, redis_server):
    app = project(SOURCE)
    app.run("alone.delay(1); alone.delay(2)")
    redis_server.client.delete(READY)
    app.worker()
    app.ledger.wait_for("end")
    wait_until_empty(redis_server)
    assert app.ledger.keys("end") == [2]


def test_a_fork_that_python_does_not_hear_of_shares_no_id_and_no_connection(project, redis_server):
    app = project()
    app.run(program(__file__, "unseen_fork"))
    assert len({job["id"] for job in app.json("jobs", "ready")}) == 202


@pytest.mark.parametrize("padding", [0, 100_000])
def test_many_calls_at_once_do_not_merge_into_deleted_jobs(project, redis_server, padding):
    app = project(SOURCE)
    app.run(
        f"calls = [refresh.using(meta={{'x': 'x' * {padding}}}).prepare(n) for n in range(300)]"
    )
    gone = app.run("enqueue_many(calls)")
    redis_server.client.delete(READY)
    new = app.run("enqueue_many(calls * 2)")
    assert new[:300] == new[300:] and len({*gone, *new}) == 600


def test_a_call_does_not_merge_into_a_scheduled_job_that_was_deleted(project, redis_server):
    app = project(SOURCE)
    gone = app.run("refresh.using(countdown=3600).delay(1)")
    redis_server.client.delete("{rt:default}:scheduled")
    assert app.run("refresh.delay(1)") != gone
    assert app.counts()["ready"] == 1


def test_a_call_merges_into_a_job_that_was_moved_on_late(project):
    app = project(SOURCE)
    first = app.run("refresh.using(countdown=0.01).delay(1)")
    app.verb("pause", "default")
    app.run("enqueue_many(work.prepare('other') for _ in range(200))")
    app.worker()
    app.wait_for_counts(scheduled=0)
    assert app.run("refresh.delay(1)") == first


def test_a_sender_whose_clock_is_ahead_still_merges(project):
    app = project(SOURCE)
    app.run("redis_tasks.tasks.enqueue.now_ms = lambda: int(time.time() * 1000) + 60_000")
    first = app.run("enqueue_many(refresh.prepare(key) for key in range(300))")
    assert app.run("enqueue_many(refresh.prepare(key) for key in range(300))") == first
