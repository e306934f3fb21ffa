"""A worker follows Celery's settings, sends its signals, and starts no task twice."""

import os
import signal
import sys

import pytest

from tests.support.sources import program


@pytest.mark.parametrize(
    ("conf", "flags", "shape"),
    [
        ({"worker_concurrency": None}, [], f"{os.cpu_count()} x 1"),
        ({"worker_concurrency": 3}, [], "3 x 1"),
        ({"worker_concurrency": 3}, ["-p", "2"], "2 x 1"),
        ({"worker_concurrency": 3}, ["-t", "4"], "1 x 4"),
        ({"worker_concurrency": 3, "worker_pool": "threads"}, [], "1 x 3"),
        ({"worker_concurrency": 3, "worker_pool": "solo"}, [], "1 x 1"),
    ],
)
def test_the_pool_is_celerys_unless_flags_say_otherwise(celery_shop, conf, flags, shape):
    assert f"; {shape} threads;" in celery_shop(conf=conf).worker(*flags).output


def test_a_process_is_replaced_after_max_tasks_per_child(celery_shop):
    app = celery_shop(conf={"worker_max_tasks_per_child": 2})
    app.run("for key in range(4): run.delay(key)")
    app.burst()
    assert len({event.pid for event in app.ledger.events("end")}) == 2


def test_signals_come_in_celerys_order(celery_shop):
    app = celery_shop(program(__file__, "signals"))
    worker = app.worker()
    app.run("add.delay(1, 2).get(30)")
    assert worker.stop() == 0
    by_process = {}
    for event in app.ledger.events("signal"):
        by_process.setdefault(event.pid, []).append(event.key)
    start = ["celeryd_init", "worker_init", "after_setup_logger", "celeryd_after_setup"]
    task = ["task_received", "task_prerun", "task_success", "task_postrun"]
    assert list(by_process.values()) == [
        [*start, "worker_ready", "worker_shutting_down", "worker_shutdown"],
        [*start, "worker_process_init", *task, "worker_process_shutdown"],
        ["before_task_publish", "after_task_publish"],
    ]
    assert [(e.key, e.data) for e in app.ledger.events("received")] == [
        ("outlet", {"args": [1, 2]})
    ]


def test_after_a_crash_a_task_is_dead_and_celery_hears_of_it(celery_shop):
    app = celery_shop()
    app.run("""
        before = [run.delay(key) for key in range(200)]
        result = crash.apply_async(["a"], link_error=errback.s())
        after = [run.delay(key) for key in range(200, 400)]
    """)
    app.burst()
    assert app.run("outcome(result)") == ["FAILURE", "WorkerLostError"]
    assert app.ledger.keys("errback") == app.ledger.keys("task_failure") == ["WorkerLostError"]
    assert (app.ledger.count("crashing"), sorted(app.ledger.keys("start"))) == (1, [*range(400)])
    [dead] = app.json("jobs", "dead")
    assert dead["error"].startswith("Interrupted")


@pytest.mark.parametrize("acks_late", [False, True])
def test_a_deploy_reruns_a_long_task_only_with_acks_late(celery_shop, acks_late):
    app = celery_shop(conf={"task_acks_late": acks_late})
    app.run("result = run.delay('long', gate='go'); run.delay('next'); None")
    worker = app.worker("--grace", "0.1")
    app.ledger.wait_for("start", "long")
    assert worker.stop() == 0
    app.ledger.open_gate("go")
    app.burst()
    assert app.ledger.keys("start") == ["long"] * (1 + acks_late) + ["next"]
    assert app.run("outcome(result)")[0] == ("SUCCESS" if acks_late else "FAILURE")


def test_when_a_whole_worker_dies_its_task_is_kept_as_dead(celery_shop):
    app = celery_shop(LEASE=1)
    app.run("result = run.delay('a', gate='never')")
    worker = app.worker()
    app.ledger.wait_for("start")
    worker.signal_all(signal.SIGKILL)
    app.worker()
    assert app.run("outcome(result)") == ["FAILURE", "WorkerLostError"]
    assert (app.ledger.count("start"), app.counts("celery")["dead"]) == (1, 1)


def test_settings_that_cant_be_honoured_are_named(celery_shop):
    conf = {"task_send_sent_event": True, "task_protocol": 1, "worker_pool": "gevent"}
    app = celery_shop(conf=conf)
    worker = app.worker()
    assert app.run("add.delay(1, 2).get(30)") == 3
    assert worker.output.count("can't be honoured") == len(conf)
    assert all(f"Celery's {name} can't" in worker.output for name in conf)
    assert "honoured" not in celery_shop().worker().output


def test_messages_in_the_old_broker_are_named_and_left_alone(celery_shop, start_redis):
    old = start_redis(requirepass="hunter2")
    app = celery_shop(conf={"broker_url": old.url})
    assert "old broker" not in app.burst().output
    app.run(f"Celery(broker={old.url!r}, set_as_current=False).send_task('shop.tasks.run'); None")
    output = app.burst().output
    assert "old broker still holds 1 message(s). Only a `celery worker`" in output
    assert old.client.llen("celery") == 1
    old.stop()
    output += app.burst().output
    assert "old broker can't be asked" in output and "hunter2" not in output


def test_with_no_url_of_its_own_an_app_keeps_its_redis(project, redis_server):
    source = f"""
        from celery import Celery

        app = redis_tasks.celery.adopt(Celery("shop", broker={redis_server.url!r}))

        @app.task
        def note():
            ledger.record("ran")
    """
    app = project(source, files={"shop/__init__.py": ""})
    del app.env["REDIS_TASKS_URL"]
    app.run("note.delay(); None")
    assert redis_server.client.llen("{rt:celery}:ready") == 1
    app.burst()
    assert app.ledger.count("ran") == 1


def test_a_request_class_of_the_apps_own_gets_its_hooks(celery_shop):
    app = celery_shop(program(__file__, "hooks"))
    app.run("hooked.delay(); None")
    app.burst()
    first = ["on_accepted", "on_timeout", "on_success", "on_failure", "on_retry"]
    assert app.ledger.keys("hook") == [*first, "on_accepted", "on_success"]


def test_what_a_process_sets_up_reaches_its_tasks(celery_shop):
    app = celery_shop(program(__file__, "hooks"), conf={"worker_concurrency": 2})
    worker = app.worker()
    app.run("for _ in range(2): look.delay()")
    app.ledger.wait_for("saw", count=2)
    seen = sorted((event.key, event.data["variable"]) for event in app.ledger.events("saw"))
    assert seen == [(0, "set"), (1, "set")]
    assert app.ledger.count("step created") == 3
    assert worker.output.count("can't be honoured") == worker.output.count("boot step Serve") == 1


def test_celerys_own_ways_to_test_need_no_redis(project):
    source = """
        from celery import Celery

        app = redis_tasks.celery.adopt(Celery("shop", broker="memory://", backend="cache+memory://"))

        @app.task
        def add(a, b):
            return a + b
    """
    app = project(source, files={"shop/__init__.py": ""})
    code = """
        from celery.contrib.testing.worker import start_worker
        with start_worker(app, perform_ping_check=False):
            value = add.delay(1, 2).get(30)
        value
    """
    assert app.run(code) == 3
    app.run("add.delay(3, 4); None")
    assert app.counts("celery")["ready"] == 1  # a Redis is named, and the test's worker has gone

    del app.env["REDIS_TASKS_URL"]
    script = "from shop.tasks import *; add.delay(1, 2); print(app.control.purge(), 'purged')"
    process = app.start("script", [sys.executable, "-c", script])
    assert process.wait() == 0 and "1 purged" in process.output
    process = app.start("worker", [sys.executable, "-m", "redis_tasks", "worker", "shop.tasks"])
    assert process.wait() != 0 and "broker_url is memory://" in process.output
