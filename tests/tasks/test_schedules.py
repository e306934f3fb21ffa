"""`cron`, `every` and `SCHEDULE`, in real workers."""

import itertools
import time

import pytest

from tests.support.job_control import assert_nothing_left, source_for
from tests.support.sources import program
from tests.support.waiting import holds_for, wait_until

NEXT_TICK = "str(redis_tasks.admin.schedules()[0].next_tick)"


def beat(options):
    return f"""
    @task({options})
    async def beat():
        ledger.record("beat")
    """


def rewind(server, seconds):
    """As if no worker had run for so long."""
    [key] = server.client.keys("*:tick:*")
    server.client.decrby(key, seconds * 1_000_000)


@pytest.mark.parametrize(
    ("options", "is_async"), [("every=1", False), ("cron='* * * * * *'", True)]
)
def test_four_workers_run_one_job_per_tick(shop, redis_server, options, is_async):
    app = shop(beat(options), is_async=is_async)
    started = time.time()
    workers = app.workers(4)
    first = app.ledger.count("beat")
    ready = time.time()
    app.ledger.wait_for("beat", count=first + 4)
    assert time.time() - ready > 2
    assert app.ledger.count("beat") <= time.time() - started + 1
    for worker in workers:
        assert worker.stop() == 0
    app.write_tasks(source_for(beat(""), is_async))  # or a last tick could leave a job
    app.burst()
    assert_nothing_left(redis_server)


@pytest.mark.parametrize("kind", ["every", "cron"])
def test_sixty_missed_ticks_give_one_run(shop, redis_server, kind):
    far_from_now = f"0 {(time.gmtime().tm_hour + 12) % 24} * * *"
    app = shop(beat("every=86400" if kind == "every" else f"cron={far_from_now!r}"))
    worker = app.worker()
    wait_until(lambda: redis_server.client.keys("*:tick:*"))
    worker.stop()
    assert app.ledger.count("beat") == 0
    rewind(redis_server, 60 * 86400)
    app.workers(2)
    app.ledger.wait_for("beat")
    holds_for(1, lambda: app.ledger.count("beat") == 1)


def test_a_deploy_does_not_reset_every(shop, redis_server):
    app = shop(beat("every=3600"))
    old = app.worker()
    wait_until(lambda: redis_server.client.keys("*:tick:*"))
    due = app.run(NEXT_TICK)
    old.stop()
    rewind(redis_server, 3597)
    assert app.run(NEXT_TICK) < due
    app.worker()
    app.ledger.wait_for("beat")


def test_ticks_do_not_pile_up_behind_a_paused_queue(shop):
    app = shop(beat("every=0.05"))
    app.verb("pause", "default")
    app.worker()
    app.wait_for_counts(ready=1)
    holds_for(1, lambda: app.counts()["ready"] == 1)
    assert app.ledger.count("beat") == 0
    app.verb("resume", "default")
    app.ledger.wait_for("beat", count=3)


def test_a_worker_keeps_time_for_a_queue_that_it_does_not_serve(shop):
    app = shop(beat("every=0.05, queue='reports'"))
    app.worker("-Q", "default")
    wait_until(lambda: app.json("jobs", "ready"))
    holds_for(0.5, lambda: app.counts("reports")["ready"] == 1)


def test_concurrency_keeps_slow_ticks_from_overlapping(shop):
    source = """
    @task(every=0.05, concurrency=1)
    def sync():
        with ledger.run():
            time.sleep(0.2)
    """
    app = shop(source)
    app.worker()
    app.ledger.wait_for("end", count=4)
    kinds = [event.kind for event in app.ledger.events()]
    assert all(earlier != later for earlier, later in itertools.pairwise(kinds))
    assert app.counts()["ready"] <= 1


def test_the_setting_schedules_a_task_with_arguments(shop, front_end):
    schedule = {
        "first": {"task": "shop.tasks.work", "every": 0.1, "args": {"key": "a"}},
        "second": {"task": "shop.tasks.work", "every": "0.1", "args": {"key": "b"}, "queue": "b"},
    }
    app = shop("", front_end, SCHEDULE=schedule)
    app.worker()
    app.ledger.wait_for("end", "a", count=2)
    app.ledger.wait_for("end", "b", count=2)


def test_cron_follows_djangos_time_zone(shop):
    app = shop(beat("cron='0 3 * * *'"), "django", config="TIME_ZONE = 'Asia/Tokyo'")
    assert app.run(NEXT_TICK).endswith(" 18:00:00+00:00")


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({"task": "shop.tasks.wrok", "every": 1}, "Did you mean shop.tasks.work?"),
        ({"task": "shop.tasks.work", "every": 1, "args": {"kye": 1}}, "kye"),
        ({"task": "shop.tasks.work", "cron": "61 * * * *"}, "61 * * * *"),
    ],
)
def test_a_bad_entry_stops_the_worker_at_start_up(shop, entry, complaint):
    worker = shop(SCHEDULE={"nightly": entry}).worker(wait=False)
    assert worker.wait() != 0
    assert "nightly" in worker.stderr and complaint in worker.stderr
    assert "worker ready" not in worker.stderr and "Traceback" not in worker.stderr


def test_a_hook_of_a_scheduled_job_has_an_app_context_of_its_own(shop):
    source = """
    from flask import g

    class Count:
        def before_send(self, task, queue, meta):
            g.sends = meta["sends"] = g.get("sends", 0) + 1

    @task(every=0.1)
    def beat():
        ledger.record("beat", current_job().meta["sends"])
    """
    app = shop(source, "flask", MIDDLEWARE=["shop.tasks.Count"])
    app.worker()
    app.ledger.wait_for("beat", count=3)
    assert set(app.ledger.keys("beat")) == {1}


@pytest.mark.parametrize("max_age", [0, None])
def test_a_hook_of_a_scheduled_job_never_gets_a_stale_connection(shop, postgres, max_age):
    source = program(__file__, "schedule_hook")
    databases = {"default": postgres.create_database() | {"CONN_MAX_AGE": max_age}}
    config = f"DATABASES = {databases!r}"
    app = shop(source, "django", config=config, MIDDLEWARE=["shop.tasks.Ask"], OUTBOX=False)
    app.worker()
    wait_until(lambda: len(set(app.ledger.keys("beat"))) >= 3)


def test_a_tick_whose_hook_fails_is_sent_once_when_the_hook_recovers(shop, redis_server):
    source = """
    class Flaky:
        def before_send(self, task, queue, meta):
            if not ledger.gate_is_open("mended"):
                ledger.record("refused")
                raise ConnectionError
    """
    app = shop(source + beat("every=3600"), "flask", MIDDLEWARE=["shop.tasks.Flaky"])
    worker = app.worker()
    wait_until(lambda: redis_server.client.keys("*:tick:*"))
    worker.stop()
    rewind(redis_server, 3600)
    app.workers(2)
    app.ledger.wait_for("refused", count=2)
    app.ledger.open_gate("mended")
    app.ledger.wait_for("beat")
    holds_for(1, lambda: app.ledger.count("beat") == 1)
