"""A job with `rerun=False` is never started again by a crash or a deploy."""

import json
import signal

TASKS = """
    {prefix}def body(key, gate):
        with ledger.run(key):
            if key == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            while gate and not ledger.gate_is_open(gate):
                current_job().checkpoint("saved")
                {pause}

    once = task(body, name="once", rerun=False)

    @task(rerun=False, retries=1, backoff=0)
    def retried():
        ledger.record("attempt", current_job().attempt)
        raise ValueError
"""


def source(is_async=False):
    prefix, pause = (
        ("async ", "await asyncio.sleep(0.01)") if is_async else ("", "time.sleep(0.01)")
    )
    return TASKS.format(prefix=prefix, pause=pause)


def dead(app):
    return {job["args"]["key"]: job["error"].partition(":")[0] for job in app.json("jobs", "dead")}


def test_a_crash_neither_repeats_the_finished_nor_loses_the_prefetched(project, is_async):
    app = project(source(is_async))
    keys = [*range(1500), "crash", *range(1500, 3000)]
    app.run(f"enqueue_many(once.prepare(key, None) for key in {keys!r}); None")
    app.burst("-t", "1")
    assert sorted(app.ledger.keys("start"), key=str) == sorted(keys, key=str)
    assert dead(app) == {"crash": "Interrupted"}


def test_a_deploy_lets_the_job_go_on_and_then_keeps_it_as_dead(project, is_async):
    app = project(source(is_async))
    app.run("once.delay('finishes', 'go'); once.delay('outlasts', 'never')")
    worker = app.worker("--grace", "2")
    app.ledger.wait_for("start", count=2)
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("stopping")
    app.ledger.open_gate("go")
    assert worker.wait() == 0
    assert (app.ledger.keys("end"), dead(app)) == (["finishes"], {"outlasts": "Interrupted"})
    app.ledger.open_gate("never")
    app.verb("retry", "--all")
    app.burst()
    assert app.ledger.keys("end") == ["finishes", "outlasts"]


def test_a_worker_that_doesnt_know_the_task_doesnt_rerun_it_either(project, redis_server):
    app = project(source(), LEASE=1)
    app.run("once.delay('a', 'never')")
    assert json.loads(redis_server.client.lindex("{rt:default}:ready", 0))["v"] == 2
    worker = app.worker()
    app.ledger.wait_for("start")
    worker.signal_all(signal.SIGKILL)
    app.write_tasks("")
    app.worker()
    app.wait_for_counts(dead=1)
    assert dead(app) == {"a": "Interrupted"}


def test_retries_still_apply_to_exceptions(project):
    app = project(source())
    app.run("retried.delay()")
    app.worker()
    app.ledger.wait_for("attempt", 2)
