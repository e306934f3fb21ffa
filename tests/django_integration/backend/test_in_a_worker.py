"""Django's tasks in real workers, on a real Redis."""

import pytest

from tests.support.sources import program
from tests.support.waiting import wait_until

CONFIG = """
    TASKS = {
        "default": {"BACKEND": "django_integration.backend.RedisBackend", "QUEUES": []},
        "inline": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
    }
"""
SOURCE = program(__file__, "django_tasks")


@pytest.fixture
def make_app(project):
    return lambda **settings: project(SOURCE, "django", config=CONFIG, **settings)


def once(app, result_id, status):
    wait_until(lambda: app.run(f"look({result_id!r})")["status"] == status, status)
    return app.run(f"look({result_id!r})")


def test_a_task_goes_through_the_outbox_and_survives_a_kill_and_a_deploy(make_app):
    app = make_app(LEASE=2)
    app.migrate()
    result_id = app.run("""
        with transaction.atomic():
            gated.enqueue("undone")
            transaction.set_rollback(True)
        with transaction.atomic():
            result = gated.enqueue("kept")
            result.refresh()
        result
    """)
    killed = app.worker()
    app.ledger.wait_for("start", "kept")
    assert app.run(f"look({result_id!r})")["status"] == "RUNNING"
    killed.kill()
    stopped = app.worker("--grace", "0.1")
    app.ledger.wait_for("start", "kept", count=2)
    assert stopped.stop() == 0
    assert app.run(f"look({result_id!r})")["status"] == "READY"

    app.ledger.open_gate("kept")
    app.burst()
    found = app.run(f"look({result_id!r})")
    assert (found["value"], found["errors"], len(set(found["workers"]))) == ("kept", [], 3)
    assert [start.data["attempt"] for start in app.ledger.events("start")] == [1, 2, 3]
    assert app.ledger.keys("finished") == [result_id]


def test_timeouts_fail_a_result_and_another_backends_task_can_be_sent_here(make_app):
    app = make_app(TASK_DEFAULTS={"timeout": 1})
    worker = app.worker()
    *overdue, foreign = app.run(
        "[stuck.enqueue(), astuck.enqueue(), foreign.using(backend='default').enqueue()]"
    )
    assert once(app, foreign, "SUCCESSFUL")["value"] != app.run("os.getpid()")
    for result_id in overdue:
        assert once(app, result_id, "FAILED")["errors"] == ["JobTimeout"]
        assert app.ledger.events("finished", result_id)[0].data == {"status": "FAILED"}
    assert worker.stop() == 0
