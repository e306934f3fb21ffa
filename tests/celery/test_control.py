"""`revoke` and `inspect` work without a broker."""

import sys

import pytest

from tests.support.project import SnippetError
from tests.support.waiting import wait_until


def test_a_revoked_task_never_starts(celery_shop):
    app = celery_shop()
    app.run("(early := run.delay('before any worker')).revoke()")
    app.worker()
    app.run("""
        busy = run.delay("busy", gate="go")
        workflow = (run.si("first") | run.si("later step")).delay()
        results = [early, run.delay("queued"), run.apply_async(["delayed"], countdown=1), workflow]
        stamped = run.s("stamped")
        stamped.stamp(order="4711")
        results.append(stamped.delay())
    """)
    app.ledger.wait_for("start", "busy")
    app.run("""
        celery_app.control.revoke([busy.id, *(each.id for each in results[1:4])])
        celery_app.control.revoke_by_stamped_headers({"order": "4711"})
        ledger.Ledger(os.environ[ledger.PATH_VARIABLE]).open_gate("go")
    """)
    app.ledger.wait_for("task_revoked", count=5)
    assert app.run("[each.state for each in (*results, busy)]") == ["REVOKED"] * 5 + ["SUCCESS"]
    assert app.ledger.keys("start") == app.ledger.keys("end") == ["busy", "first"]


def test_terminate_stops_a_running_task(celery_shop):
    app = celery_shop()
    app.worker()
    app.run("result = run.delay('a', 600)")
    app.ledger.wait_for("start")
    app.run("result.revoke(terminate=True)")
    assert app.run("outcome(result)") == ["REVOKED", "TaskRevokedError"]
    [event] = app.ledger.wait_for("task_revoked")
    assert (event.data["terminated"], app.ledger.count("abort")) == (True, 1)


def test_inspect_describes_the_live_workers(celery_shop):
    app = celery_shop(conf={"worker_concurrency": 2})
    app.run("inspect = celery_app.control.inspect()")
    assert app.run("[inspect.ping(), celery_app.control.ping()]") == [None, []]
    worker = app.worker()
    task_id = app.run("run.apply_async(['later'], countdown=600); run.delay('a', gate='go').id")
    [start] = app.ledger.wait_for("start")
    [(name, pong)] = app.run("inspect.ping()").items()
    assert name.startswith("celery@") and pong == {"ok": "pong"}
    [active] = app.run("inspect.active()")[name]
    assert (active["id"], active["name"]) == (task_id, "shop.tasks.run")
    assert (active["args"], active["worker_pid"]) == (["a"], start.pid)
    assert app.run("inspect.scheduled()")[name][0]["request"]["args"] == ["later"]
    assert "shop.tasks.add" in app.run("inspect.registered()")[name]
    wait_until(lambda: app.run("inspect.stats()")[name]["total"] == {"shop.tasks.run": 1})
    assert app.run("inspect.stats()")[name]["pool"]["max-concurrency"] == 2
    assert app.run("celery_app.control.ping(['celery@elsewhere'])") == []
    command = [sys.executable, "-m", "celery", "-A", "shop.tasks:celery_app", "inspect", "ping"]
    probe = app.start("celery", [*command, "-d", name])
    assert probe.wait() == 0 and "pong" in probe.output
    app.ledger.open_gate("go")
    assert worker.stop() == 0
    assert app.start("celery", command).wait() != 0
    with pytest.raises(SnippetError, match="no remote command 'pool_grow'"):
        app.run("celery_app.control.pool_grow()")


def test_purge_cancels_only_celerys_waiting_jobs(celery_shop):
    app = celery_shop()
    app.run("result = run.delay('purged'); work.using(queue='celery').delay('native')")
    assert app.run("[celery_app.control.purge(), celery_app.control.purge()]") == [1, 0]
    app.burst()
    assert (app.ledger.keys("start"), app.run("result.state")) == (["native"], "REVOKED")


def test_a_revocation_reaches_the_worker_that_drains_the_old_broker(celery_shop, start_redis):
    old = start_redis().url
    app = celery_shop(conf={"broker_url": old})
    app.run(f"""
        unadopted = Celery(broker={old!r}, set_as_current=False)
        revoked = unadopted.send_task("shop.tasks.run", ["revoked"]).id
        unadopted.send_task("shop.tasks.run", ["kept"])
        celery_app.control.revoke(revoked)
    """)
    command = "-m", "celery", "-A", "shop.tasks:celery_app", "worker", "-P", "solo"
    app.start("old worker", [sys.executable, *command])
    app.ledger.wait_for("end", "kept")
    assert (app.ledger.keys("start"), app.ledger.keys("task_revoked")) == (["kept"], ["revoked"])
