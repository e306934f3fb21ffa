"""The workers run `beat_schedule`, and django-celery-beat keeps its own process."""

import importlib.util
import sys
from datetime import UTC, datetime

import pytest
from celery import Celery
from celery.schedules import crontab

from redis_tasks.celery.beat import _times

PERIODIC = """
    MAIL = {"queue": "mail"}
    celery_app.conf.beat_schedule = {
        "often": {"task": "shop.tasks.run", "schedule": 0.5, "args": ["often"]},
        "mail": {"task": "shop.tasks.run", "schedule": 1, "args": [1], "options": MAIL},
    }

    @celery_app.on_after_finalize.connect
    def add_more(sender, **_):
        sender.add_periodic_task(0.5, run.s("added"), name="added")
"""


def start_beat(app, *flags):
    command = [sys.executable, "-m", "celery", "-A", "shop.tasks:celery_app", "beat", *flags]
    return app.start("beat", command, env={"DJANGO_SETTINGS_MODULE": "config"} if flags else {})


def test_each_tick_runs_once_among_workers_and_a_forgotten_beat(celery_shop):
    app = celery_shop(PERIODIC)
    start_beat(app).wait_for_output("skips its 3 entries")
    app.workers(2)
    first, *_, last = events = app.ledger.wait_for("start", "often", count=6)
    assert len(events) <= 2 + (last.time - first.time) / 0.5 + 1
    app.ledger.wait_for("start", "added")
    assert app.ledger.wait_for("start", 1)[0].data["queue"] == "mail"
    listed = app.run("[(s.name, s.task, s.queue) for s in redis_tasks.admin.schedules()]")
    assert listed[1:] == [["mail", "shop.tasks.run", "mail"], ["often", "shop.tasks.run", "celery"]]


def test_a_crontab_needs_both_of_its_days_in_the_apps_zone():
    app = Celery(set_as_current=False)
    app.conf.timezone = "Asia/Tokyo"
    times = _times(crontab(0, 9, day_of_week="fri", day_of_month=13, app=app))
    tick = times.after(int(datetime(2030, 1, 1, tzinfo=UTC).timestamp() * 1e6)) / 1e6
    assert 0 <= tick - datetime(2030, 9, 13, tzinfo=UTC).timestamp() < 1
    assert str(times) == "crontab 0 9 13 * fri (Asia/Tokyo)"


def test_a_bad_entry_stops_the_worker_with_its_name(celery_shop):
    worker = celery_shop(conf={"beat_schedule": {"odd": {"task": "x"}}}).worker(wait=False)
    assert worker.wait() == 1 and "beat_schedule: odd:" in worker.output


def test_django_celery_beats_sends_reach_the_worker_with_no_broker(celery_shop):
    if not importlib.util.find_spec("django_celery_beat"):
        pytest.skip("django-celery-beat isn't installed: `make matrix` has it")
    config = "INSTALLED_APPS += ['django_celery_beat']"
    app = celery_shop(front_end="django", config=config, conf={"broker_url": "amqp://127.0.0.1:1"})
    app.migrate()
    app.run("""
        from django_celery_beat.models import IntervalSchedule, PeriodicTask

        every = IntervalSchedule.objects.create(every=1, period="seconds")
        PeriodicTask.objects.create(name="a", task="shop.tasks.run", args='["a"]', interval=every)
        None
    """)
    assert "keep `celery beat` running" in app.worker().output
    start_beat(app, "-S", "django")
    app.ledger.wait_for("end", "a", count=2)
