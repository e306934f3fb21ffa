"""What becomes of a job that raises."""

import itertools

from tests.support.waiting import wait_until

ATTEMPT = """
    def attempt(key=None):
        job = current_job()
        ledger.record("attempt", key, number=job.attempt, last=job.is_last_attempt, id=job.id)
        return job.attempt
"""


def attempts(app, key=None):
    return [event.data["number"] for event in app.ledger.events("attempt", key)]


def waits(app):
    times = [event.time for event in app.ledger.events("attempt")]
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def test_retries_run_out_and_the_job_is_dead(project, front_end):
    source = """
    @task(retries=2, backoff=0.05)
    def charge():
        raise ConnectionError(f"refused on attempt {attempt()}")
    """
    app = project(ATTEMPT + source, front_end)
    app.worker()
    job_id = app.run("charge.delay()")
    [dead] = wait_until(lambda: app.json("jobs", "dead"))
    assert "refused on attempt 3" in dead["error"]
    assert [event.data for event in app.ledger.events("attempt")] == [
        {"number": number, "last": number == 3, "id": job_id} for number in (1, 2, 3)
    ]


def test_the_wait_doubles_until_an_attempt_succeeds(project):
    source = """
    @task(retries=9, backoff=0.2)
    def charge():
        if attempt() < 5:
            raise ConnectionError
    """
    app = project(ATTEMPT + source)
    app.worker()
    app.run("charge.delay()")
    app.ledger.wait_for("attempt", count=5)
    app.wait_for_counts(ready=0, scheduled=0, running=0, dead=0)
    assert attempts(app) == [1, 2, 3, 4, 5]
    for wait, without_jitter in zip(waits(app), [0.2, 0.4, 0.8, 1.6], strict=True):
        assert wait >= without_jitter / 2


def test_backoff_may_be_a_function_of_the_attempt(project):
    source = """
    @task(retries=5, backoff=lambda attempt: {1: 0.5, 2: 3600}[attempt])
    def charge():
        attempt()
        raise ConnectionError
    """
    app = project(ATTEMPT + source)
    app.worker()
    app.run("charge.delay()")
    app.ledger.wait_for("attempt", count=2)
    app.wait_for_counts(scheduled=1, running=0)
    assert attempts(app) == [1, 2]
    assert waits(app)[0] >= 0.49


def test_retry_on_throws_and_using_decide_what_is_retried(project):
    source = """
    import builtins

    @task(retries=2, backoff=0.01, retry_on=OSError, throws=(LookupError,))
    def fail(key: str, error: str):
        attempt(key)
        raise getattr(builtins, error)()
    """
    app = project(ATTEMPT + source)
    app.worker()
    app.run("""
        fail.delay("listed", "ConnectionError")
        fail.delay("unlisted", "ValueError")
        fail.delay("expected", "KeyError")
        fail.using(retries=1).delay("fewer", "ConnectionError")
    """)
    app.wait_for_counts(ready=0, scheduled=0, running=0, dead=3)
    assert {key: attempts(app, key) for key in ("listed", "unlisted", "expected", "fewer")} == {
        "listed": [1, 2, 3],
        "unlisted": [1],
        "expected": [1],
        "fewer": [1, 2],
    }
    assert "expected" not in [job["args"]["key"] for job in app.json("jobs", "dead")]


def test_retry_sets_the_wait_and_spends_an_attempt(project):
    source = """
    @task(retries=1, backoff=3600)
    def poll():
        attempt()
        raise Retry(countdown=0.3)
    """
    app = project(ATTEMPT + source)
    app.worker()
    app.run("poll.delay()")
    app.wait_for_counts(dead=1, scheduled=0)
    assert attempts(app) == [1, 2]
    assert waits(app)[0] >= 0.29


def test_snooze_spends_no_attempt(project):
    source = """
    @task
    def poll():
        attempt()
        if not ledger.gate_is_open("ready"):
            raise Snooze(0.2)
        ledger.record("end")
    """
    app = project(ATTEMPT + source)
    app.worker()
    app.run("poll.delay()")
    app.ledger.wait_for("attempt", count=3)
    app.ledger.open_gate("ready")
    app.ledger.wait_for("end")
    assert set(attempts(app)) == {1}
    assert min(waits(app)) >= 0.19
    app.wait_for_counts(ready=0, scheduled=0, running=0, dead=0)


def test_task_defaults_apply_unless_the_task_says_otherwise(project, front_end):
    source = """
    @task
    def by_default():
        raise ValueError(attempt("default"))

    @task(retries=0)
    def never_again():
        raise ValueError(attempt("own"))
    """
    app = project(ATTEMPT + source, front_end, TASK_DEFAULTS={"retries": 1, "backoff": 0.01})
    app.worker()
    app.run("by_default.delay(); never_again.delay()")
    app.wait_for_counts(dead=2)
    assert (attempts(app, "default"), attempts(app, "own")) == ([1, 2], [1])


def test_retry_on_exception_is_the_default_and_so_covers_a_timeout(project):
    app = project("""
        @task(retries=1, retry_on=Exception, backoff=0, timeout=0.2)
        def slow():
            work("slow", gate="never")
    """)
    app.worker()
    app.run("slow.delay()")
    app.ledger.wait_for("abort", "slow", count=2)


def test_dead_ttl_forgets_dead_jobs_and_leaves_no_key(project, redis_server):
    app = project("@task\ndef fail(): raise ValueError", DEAD_TTL=0.5, LEASE=2)
    worker = app.worker()
    app.run("fail.delay()")
    worker.wait_for_output("kept as dead")
    app.wait_for_counts(running=0, dead=0)
    assert redis_server.client.keys("*dead*") == []
