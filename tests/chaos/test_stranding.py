"""Ways in which a job that is safe in Redis could still never run."""

_TWO_QUEUES = """
    @task(queue="other")
    def later():
        ledger.record("later")

    @task(queue="other")
    def mourn(failure):
        ledger.record("mourned")

    @task(on_failure=mourn)
    def failing():
        raise ValueError
"""


def test_a_full_redis_holds_up_nothing_that_a_job_leaves_for_another_queue(project, redis_server):
    app = project(_TWO_QUEUES)
    app.run("failing.delay(); redis_tasks.chain(work.prepare(1), later.prepare()).delay()")
    redis_server.client.config_set("maxmemory", 1)
    app.worker()
    app.ledger.wait_for("later")
    app.ledger.wait_for("mourned")


def test_a_long_suspect_holds_up_no_other(project):
    app = project(LEASE=1)
    app.run("[work.delay(key, gate='never') for key in 'ab']")
    for crashes in (1, 2):
        worker = app.worker()
        app.ledger.wait_for("start", count=2 * crashes)
        worker.kill()
    app.worker()
    starts = app.ledger.wait_for("start", count=6)[4:]
    assert {start.key for start in starts} == {"a", "b"}
    assert len({start.pid for start in starts}) == 2
