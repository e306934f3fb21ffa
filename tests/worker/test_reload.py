"""--reload."""

import signal

from tests.support.waiting import wait_until


def version(number):
    return f"""
        @task
        def version():
            ledger.record("version", {number})
    """


def test_an_edit_lets_running_jobs_finish_and_brings_the_new_code(project):
    app = project(version(1), "django")
    worker = app.worker("--reload")
    app.run("work.delay('long', gate='go')")
    app.ledger.wait_for("start")
    app.write_tasks(version(2))
    worker.wait_for_output("reloading: shop/tasks.py changed")
    worker.wait_for_output("stopping: 1 running")
    app.run("version.delay()")
    app.ledger.open_gate("go")
    app.ledger.wait_for("version")
    assert (app.ledger.keys("version"), app.ledger.keys("start")) == ([2], ["long"])
    assert app.ledger.keys("end") == ["long"]

    app.run("work.delay('last', gate='end')")
    app.ledger.wait_for("start", "last")
    worker.signal_group(signal.SIGINT)  # one Ctrl-C reaches two processes, and is still one
    worker.wait_for_output("stopping: 1 running job, with 25 s", count=2)
    app.ledger.open_gate("end")
    assert worker.wait() == 0
    assert app.ledger.keys("end") == ["long", "last"]
    assert worker.stderr.endswith("worker stopped\n")


def test_it_outlives_an_edit_that_breaks_the_app(project):
    app = project("", "flask")
    worker = app.worker("--reload")
    app.write_tasks("def broken(:")
    worker.wait_for_output("waiting for a change")
    assert "SyntaxError" in worker.stderr
    app.write_tasks(version(3))
    worker.wait_for_output("worker ready", count=2)
    worker.signal(signal.SIGKILL)
    wait_until(lambda: not worker.family(), "the worker to die with its reloader")


def test_it_stops_while_it_waits_for_a_fix(project):
    worker = project("def broken(:").worker("--reload", wait=False)
    worker.wait_for_output("waiting for a change")
    assert worker.stop() == 0
    assert worker.stderr.endswith("worker stopped\n")
