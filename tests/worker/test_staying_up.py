"""Nothing that a job or Redis does ends a running worker."""

import pytest

from tests.support.project import SnippetError
from tests.support.sources import program
from tests.support.waiting import holds_for, wait_until

FAILING = program(__file__, "failing")

UNREADABLE = [b"not json", b"\xff\xfe\x00", b"", b"[]", b'{"args": {}}', b'{"task": 7}']


def assert_still_works(app, worker, queue="default"):
    key = f"probe {app.ledger.count('end')}"
    app.run(f"work.using(queue={queue!r}).delay({key!r})")
    [end] = app.ledger.wait_for("end", key)
    assert end.worker == worker.name
    return end


def test_a_failing_task_is_kept_as_dead(project, front_end):
    app = project(FAILING, front_end)
    worker = app.worker()
    job_id = app.run("fail.delay('error')")
    [dead] = wait_until(lambda: app.json("jobs", "dead"))
    assert (dead["id"], dead["task"], dead["queue"]) == (job_id, "shop.tasks.fail", "default")
    assert dead["args"] == {"how": "error"}
    assert "ValueError" in dead["error"] and "out of stock" in dead["error"]
    assert_still_works(app, worker)
    assert app.ledger.count("start", "error") == 1


@pytest.mark.parametrize(("name", "threads"), [("fail", 1), ("fail", 8), ("fail_async", 8)])
def test_exits_and_odd_exceptions_fail_only_their_job(project, name, threads):
    causes = {
        "exit": "SystemExit",
        "unprintable": "Unprintable",
        "surrogate": "bad byte",
        "interrupt": "KeyboardInterrupt",
        "cancelled": "CancelledError",
    }
    app = project(FAILING)
    worker = app.worker("-t", threads)
    app.run(f"[{name}.delay(how) for how in {list(causes)}]")
    app.wait_for_counts(dead=len(causes))
    for dead in app.json("jobs", "dead"):
        assert causes[dead["args"]["how"]] in dead["error"]
    assert_still_works(app, worker)
    starts = app.ledger.events("start")
    assert len(starts) == len(causes) + 1
    assert len({start.pid for start in starts}) == 1, "the same process goes on"


def test_an_unreadable_message_is_kept_as_dead(project, front_end, redis_server):
    app = project("", front_end)
    worker = app.worker()
    redis_server.client.lpush("{rt:default}:ready", *UNREADABLE)
    assert_still_works(app, worker)
    app.wait_for_counts(ready=0, running=0, dead=len(UNREADABLE))
    assert "not json" in app.verb("jobs", "dead", "--json").stdout


def test_a_key_of_the_wrong_type_spoils_only_its_queue(project, front_end, redis_server):
    app = project("", front_end)
    worker = app.worker("-Q", "default,broken")
    redis_server.client.set("{rt:broken}:ready", "a string")
    worker.wait_for_output("WRONGTYPE")
    assert_still_works(app, worker)
    holds_for(2, lambda: worker.stderr.count("WRONGTYPE") < 30, "the error is logged with backoff")
    assert_still_works(app, worker)

    redis_server.client.delete("{rt:broken}:ready")
    assert_still_works(app, worker, "broken")
    assert worker.stop() == 0


def test_a_redis_restart_loses_and_repeats_nothing(project, front_end, redis_server):
    app = project("", front_end)
    worker = app.worker()
    app.run("work.delay('running', gate='go'); work.using(countdown=2).delay('delayed')")
    app.ledger.wait_for("start", "running")

    redis_server.stop()
    app.ledger.open_gate("go")
    app.ledger.wait_for("end", "running")
    with pytest.raises(SnippetError) as refusal:
        app.run("work.delay('refused')")
    assert refusal.value.type == "BrokerUnavailable"
    redis_server.start()

    assert_still_works(app, worker)
    app.ledger.wait_for("end", "delayed")
    assert worker.stop() == 0
    app.burst()
    assert app.ledger.count("start", "running") == app.ledger.count("start", "delayed") == 1
    assert app.ledger.count("start", "refused") == 0, "a refused job isn't buffered"


def test_a_worker_goes_on_when_redis_comes_back_empty(project, redis_server):
    app = project()
    worker = app.worker()
    assert_still_works(app, worker)
    redis_server.kill()
    redis_server.start()
    assert_still_works(app, worker)
    app.wait_for_counts(workers=1)
