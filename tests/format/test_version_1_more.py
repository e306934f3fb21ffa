"""Today's code honours the keys of format version 1 that version_1.json lacks.

The first release wrote version_1_more.json. It stands for users' data, so never change it.
"""

import json
from pathlib import Path

import pytest

from tests.format import snapshot
from tests.format.second_shop import NATIVE_CONFIG, NATIVE_TASKS, TASKS
from tests.format.snapshot import DAY, HOUR
from tests.support.sources import combine
from tests.support.waiting import holds_for, wait_until

STORED = json.loads(Path(__file__).with_name("version_1_more.json").read_text(encoding="utf-8"))
IDS = STORED["ids"]


@pytest.fixture
def restored(project, redis_server):
    """`restored(age)` returns the app, with data that was stored that many seconds ago."""

    def restore(age=0, source=TASKS, front_end="plain", config=""):
        app = project(source, front_end, config=config, LEASE=2)
        app.ledger.open_gate("later")
        app.run(f"ids = {IDS!r}; jobs = {{name: get_job(id) for name, id in ids.items()}}")
        snapshot.restore(redis_server.client, STORED, age)
        return app

    return restore


def status(app, name):
    return app.run(f"jobs[{name!r}].status()")


def wait_for_status(app, name, expected):
    wait_until(lambda: status(app, name) == expected, f"{name!r} to be {expected}")


def counts(app, queue):
    return app.run(f"admin.status()['queues'][{queue!r}]")


def test_deleting_a_dead_step_cancels_the_steps_after_it(restored):
    app = restored()
    assert status(app, "after dead") == "scheduled"
    app.run("admin.delete(all=True, queue='farewells')")
    app.worker("-Q", "farewells,far")
    wait_for_status(app, "after dead", "cancelled")
    wait_until(lambda: counts(app, "far")["scheduled"] == 0, "no step to wait")
    assert app.ledger.keys("ran") == []


def test_retrying_a_dead_step_resumes_its_workflow(restored):
    app = restored()
    assert status(app, "dead") == "failed"
    app.run("admin.retry(all=True, queue='farewells')")
    app.worker("-Q", "farewells,far")
    assert app.run("jobs['after dead'].result(30), jobs['dead'].result(30)") == [
        "after dead",
        "alone",
    ]
    assert {event.key: event.data["previous"] for event in app.ledger.events("ran")} == {
        "alone": None,
        "mended": None,
        "near": "mended",
        "far": "mended",
        "after dead": ["near", "far"],
    }


def test_a_half_sent_workflow_is_cancelled_after_a_day(restored):
    app = restored(2 * DAY)
    assert status(app, "half sent") == "scheduled"
    app.worker("-Q", "halves")
    wait_for_status(app, "half sent", "cancelled")
    assert app.ledger.keys("ran") == []


def test_nothing_that_waits_for_its_time_happens_early(restored):
    app = restored()
    app.worker("-Q", "halves,limits,debounce")
    app.run("hourly.delay('third of the hour')")
    holds_for(1, lambda: not app.ledger.keys("ran"), "no job runs")
    assert status(app, "half sent") == "scheduled"


def test_a_rate_limit_reopens_and_a_debounced_job_is_retried(restored):
    app = restored(2 * HOUR)
    app.worker("-Q", "limits,debounce")
    app.ledger.wait_for("ran", count=2)
    assert sorted(app.ledger.keys("ran")) == ["debounced", "second of the hour"]


def test_each_schedule_makes_up_for_its_missed_ticks_once(restored):
    app = restored(2 * DAY)
    worker = app.worker("-Q", "ticks")
    app.ledger.wait_for("ran", count=3)
    assert worker.stop() == 0
    assert sorted(app.ledger.keys("ran")) == ["every hour", "five fields", "six fields"]


def test_a_schedule_keeps_its_beat(restored):
    app = restored(HOUR // 2)
    [left] = app.run("""
        [s.next_tick.timestamp() - time.time() for s in admin.schedules() if "hour" in s.name]
    """)
    assert HOUR / 2 - 120 < left <= HOUR / 2


def test_a_queue_stays_paused_and_new_ticks_merge_into_the_one_that_waits(restored):
    app = restored(HOUR)
    app.worker("-Q", "paused")
    next_tick = "[s.next_tick.timestamp() for s in admin.schedules() if s.queue == 'paused'][0]"
    wait_until(lambda: app.run(f"{next_tick} > time.time()"), "a tick")
    assert counts(app, "paused")["ready"] == 2
    assert app.ledger.keys("ran") == []
    app.run("admin.resume('paused')")
    app.ledger.wait_for("ran", "paused")
    app.ledger.wait_for("ran", "every second")


def test_a_workflow_that_has_reported_a_failure_does_not_report_another(restored):
    app = restored(2 * DAY)
    app.burst("-Q", "unserved,alarms")
    assert counts(app, "unserved")["dead"] == 1
    assert counts(app, "alarms")["ready"] == 0
    assert app.ledger.keys("ran") == []


def test_the_id_of_a_merged_job_leads_to_the_result(restored):
    app = restored()
    assert IDS["merged"] != IDS["unique"] == app.run("unique.delay()")
    app.worker("-Q", "merges")
    assert app.run("jobs['merged'].result(30)") == "unique"
    assert app.ledger.keys("ran") == ["unique"]


def test_a_caller_that_was_waiting_for_a_result_is_told(restored, redis_server):
    app = restored()
    assert app.run("jobs['announced'].result(0)") == "announced"
    assert status(app, "cancelled") == "cancelled"
    app.burst("-Q", "news")
    news = [fields[b"id"].decode() for _, fields in redis_server.client.xrange("{rt:news}:ended")]
    assert news == [IDS["announced"], IDS["watched"]]
    assert app.ledger.keys("ran") == ["watched"]


def test_blocked_steps_keep_their_expiry_and_countdown(restored):
    app = restored()
    app.burst("-Q", "before")
    wait_until(lambda: counts(app, "after")["latency"] > 0.5, "the shorter expiry to pass")
    app.worker("-Q", "after")
    assert app.run("jobs['in time'].result(30)") == "in time"
    wait_for_status(app, "too late", "failed")
    assert app.run("admin.job(ids['too late']).error").startswith("Expired")
    assert status(app, "put off") == "scheduled"
    assert app.ledger.events("ran", "in time")[0].data == {"previous": "before in time"}


def test_results_and_cancellations_on_their_way_to_another_queue_arrive(restored):
    app = restored()
    app.worker("-Q", "source,target")
    assert app.run("jobs['forwarded'].result(30)") == "forwarded"
    wait_for_status(app, "dismissed", "cancelled")
    [event] = app.ledger.events("ran")
    assert event.data == {"previous": "source"}


def test_a_worker_is_listed_while_its_lease_lasts(restored):
    [worker] = restored(-60).run("admin.status()['workers']")
    assert worker["queues"] == ["inbox"]


def test_a_job_that_landed_in_a_dead_workers_inbox_runs(restored):
    app = restored(HOUR)
    app.worker("-Q", "inbox")
    assert app.run("jobs['landed'].result(30)") == "landed"


def test_statistics_are_read_and_added_to(restored):
    app = restored()
    rows = "[(s.task, s.succeeded, s.failed) for s in admin.task_stats('day', queue='farewells')]"
    assert app.run(rows) == [["shop.tasks.mended_later", 0, 2]]
    app.run("mended_later.using(queue='farewells').delay('new')")
    app.burst("-Q", "farewells")
    assert app.run(rows) == [["shop.tasks.mended_later", 1, 2]]


def test_jobs_of_django_tasks_keep_their_history_and_run(restored):
    pytest.importorskip("django.tasks", reason="django.tasks needs Django 6.0 or later")
    app = restored(0, combine(TASKS, NATIVE_TASKS), "django", NATIVE_CONFIG)
    app.migrate()
    app.run("done, failed = (native.get_result(ids[f'native {n}']) for n in ('done', 'failed'))")
    assert app.run("done.return_value, done.attempts") == [["done", {"a": [1]}, 1], 1]
    assert app.run("failed.status, [e.exception_class.__name__ for e in failed.errors]") == [
        "FAILED",
        ["ConnectionError"],
    ]
    app.run("waiting = native.get_result(ids['native waiting'])")
    assert app.run("waiting.status, waiting.task.priority") == ["READY", 5]
    app.burst("-Q", "native")
    assert app.run("waiting.refresh(); waiting.return_value") == ["waiting", 2, 1]
