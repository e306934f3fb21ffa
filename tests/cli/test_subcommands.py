"""The subcommands, through each front end. test_output.py has the details of their output."""

import pytest

from tests.support.ports import NO_REDIS_URL
from tests.support.sources import program

FLAKY = program(__file__, "flaky")


def bury(app):
    """Make four dead jobs, and return their ids by key."""
    ids = app.run("""{
        "a": charge.delay("a"),
        "b": charge.delay("b"),
        "c": charge.using(queue="mail").delay("c"),
        "d": notify.delay("d"),
    }""")
    app.burst()
    return ids


def keys(app, state, *filters):
    return sorted(job["args"]["key"] for job in app.json("jobs", state, *filters))


def test_status_and_jobs_show_each_state(project, front_end):
    app = project(FLAKY, front_end)
    app.worker("-t", "1", "-Q", "default")
    app.run("charge.delay('dead'); work.delay('running', gate='go')")
    app.ledger.wait_for("start")
    app.run("work.delay('next'); work.delay('last'); work.using(countdown=600).delay('later')")
    app.run("notify.delay('unserved')")
    app.wait_for_counts(ready=2, scheduled=1, running=1, dead=1, paused=False, workers=1)

    status = app.json("status")
    assert len(status["workers"]) == 1
    assert 0 < status["queues"]["default"]["latency"] < 120
    assert (status["queues"]["mail"]["ready"], status["queues"]["mail"]["workers"]) == (1, 0)
    assert keys(app, "ready") == ["last", "next", "unserved"]
    assert keys(app, "scheduled") == ["later"]
    assert keys(app, "running") == ["running"]
    assert keys(app, "dead") == ["dead"]

    table = app.verb("status").stdout
    [row] = [line for line in table.splitlines() if line.startswith("default")]
    assert row.split()[1:5] == ["2", "1", "1", "1"]


def test_retry_and_delete_by_id_and_all(project, front_end):
    app = project(FLAKY, front_end)
    ids = bury(app)
    listing = app.verb("jobs", "dead").stdout
    assert all(text in listing for text in (ids["a"], "shop.tasks.charge", "card declined"))

    app.ledger.open_gate("fixed")
    app.verb("delete", ids["b"])
    app.verb("retry", ids["a"], ids["d"])
    assert keys(app, "dead") == ["c"]
    app.verb("delete", "--all")
    app.burst()
    assert {end.key: end.data for end in app.ledger.events("end")} == {
        key: {"attempt": 1, "id": ids[key]} for key in "ad"
    }
    assert keys(app, "dead") == []


def test_filters_narrow_jobs_retry_and_delete(project):
    app = project(FLAKY)
    bury(app)
    assert keys(app, "dead", "--queue", "mail") == ["c", "d"]
    assert keys(app, "dead", "--task", "shop.tasks.charge") == ["a", "b", "c"]
    assert keys(app, "dead", "--error", "ConnectionError") == ["d"]
    assert keys(app, "dead", "--error", "declined", "--queue", "mail") == ["c"]

    app.verb("retry", "--all", "--task", "shop.tasks.charge", "--queue", "mail")
    assert keys(app, "ready", "--queue", "mail") == ["c"]
    app.verb("delete", "--all", "--error", "declined")
    assert keys(app, "dead") == ["d"]
    assert keys(app, "ready") == ["c"]


@pytest.mark.parametrize("verb", ["retry", "delete"])
def test_a_mistaken_retry_or_delete_changes_nothing(project, verb):
    app = project(FLAKY)
    bury(app)
    without_target = app.verb(verb, check=False)
    assert without_target.returncode != 0 and "--all" in without_target.stderr
    unknown = app.verb(verb, "no-such-id", check=False)
    assert unknown.returncode != 0 and "no-such-id" in unknown.stderr
    assert "Traceback" not in without_target.stderr + unknown.stderr
    assert keys(app, "dead") == ["a", "b", "c", "d"]


def test_without_redis_a_verb_says_so_in_one_line(project, front_end):
    verb = project("", front_end, URL=NO_REDIS_URL).verb("status", "--json", check=False)
    assert verb.returncode != 0
    assert verb.stdout == ""
    [line] = verb.stderr.splitlines()
    assert "Redis" in line


@pytest.mark.parametrize("front_end", ["django", "flask"])
def test_worker_is_a_verb_too(project, front_end):
    app = project("", front_end)
    app.run("work.delay('job')")
    app.verb("worker", "--burst")
    assert app.ledger.keys("end") == ["job"]


def test_status_names_a_queue_whose_key_has_the_wrong_type(project, redis_server):
    app = project()
    app.run("work.using(queue='spoilt').delay('job')")
    redis_server.client.set("{rt:spoilt}:ready", "a string")
    output = app.verb("status", check=False).output
    assert "spoilt" in output
    assert "Traceback" not in output


def test_send_pause_cancel_resume_and_doctor(project, front_end):
    app = project("", front_end)
    app.verb("pause", "default")
    app.worker()
    ids = {key: app.json("send", "shop.tasks.work", f'{{"key": "{key}"}}')["id"] for key in "ab"}
    app.verb("cancel", ids["a"])
    assert "paused" in app.verb("doctor").stdout
    assert app.ledger.keys("start") == []
    app.verb("resume", "default")
    app.ledger.wait_for("end", "b")
    assert app.ledger.keys("start") == ["b"]
