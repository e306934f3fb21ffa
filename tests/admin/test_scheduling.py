"""Schedules that are added, paused and removed while workers run."""

from datetime import timedelta

import pytest

from redis_tasks import ConfigurationError, InvalidArguments, admin, task
from tests.support.job_control import assert_nothing_left
from tests.support.waiting import holds_for, wait_until

TASKS = """
    from redis_tasks import admin

    @task(queue="reports")
    def report(customer: int | str):
        ledger.record("report", customer)

    @task(every=0.1)
    def declared():
        ledger.record("declared")
"""


@pytest.fixture
def report(connect, redis_server):
    connect(redis_server.url)

    @task(cron="@daily", name="nightly")
    def report(customer: int = 0, note: str = ""): ...

    return report


def has_stopped(app, kind):
    """Return whether the schedule, which ticks every 0.1 s, has sent nothing for a second."""
    return app.run("time.time()") > app.ledger.events(kind)[-1].time + 1


def test_workers_follow_each_edit(shop, redis_server):
    app = shop(TASKS)
    workers = [app.worker(), app.worker()]
    app.run("admin.add_schedule('a', report, every=0.1, args={'customer': 'first'})")
    app.ledger.wait_for("report", "first", count=2)
    app.run("admin.add_schedule('a', report.name, every=0.1, args={'customer': 'second'})")
    app.run("admin.pause_schedule('shop.tasks.declared')")
    app.ledger.wait_for("report", "second", count=2)
    wait_until(lambda: has_stopped(app, "declared"))
    listed = app.run("[(s.name, s.paused, s.added) for s in admin.schedules()]")
    assert listed == [["a", False, True], ["shop.tasks.declared", True, False]]

    before = app.ledger.count("declared")
    assert app.run("admin.resume_schedule('shop.tasks.declared'); admin.remove_schedule('a')")
    app.ledger.wait_for("declared", count=before + 2)
    wait_until(lambda: has_stopped(app, "report"))
    assert [worker.stop() for worker in workers] == [0, 0]
    app.run("admin.pause_schedule('shop.tasks.declared')")  # or it may tick as the burst ends
    app.burst()
    app.run("admin.resume_schedule('shop.tasks.declared')")
    assert_nothing_left(redis_server)


@pytest.mark.slow
def test_each_of_many_schedules_sends_one_job_for_a_tick(shop, redis_server):
    app = shop(TASKS)
    app.run(
        "for n in range(1000): admin.add_schedule(f'{n}', report, '@daily', args={'customer': n})"
    )
    for key in redis_server.client.keys("{rt:reports}:tick:*"):  # a day passes
        redis_server.client.decrby(key, 86_400 * 10**6)
    app.worker(), app.worker()
    app.ledger.wait_for("report", count=1000)
    holds_for(0.5, lambda: sorted(app.ledger.keys("report")) == [*range(1000)])


def test_a_schedule_keeps_its_place_in_time_unless_it_is_retimed_or_resumed(report):
    def next_tick():
        return admin.schedules()[0].next_tick

    admin.add_schedule("a", report, every=3600)
    first = next_tick()
    admin.add_schedule(" a ", "nightly", every=timedelta(hours=1), args={"customer": 2})
    admin.resume_schedule("a")
    assert next_tick() == first
    admin.pause_schedule("a")
    admin.add_schedule("a", report, every="3600")
    assert admin.schedules()[0].paused
    admin.resume_schedule("a")
    assert first < next_tick()
    admin.add_schedule("a", report, cron="0 9 * * *", timezone="asia/tokyo")
    assert next_tick().hour == 0
    assert admin.job(admin.run_schedule("a")).task == "nightly"
    assert [admin.remove_schedule("a") for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda: admin.add_schedule("nightly", "nightly", every=5), "paused but not replaced"),
        (lambda: admin.remove_schedule("nightly"), "paused but not removed"),
        (lambda: admin.pause_schedule("nighty"), "Did you mean"),
        (lambda: admin.add_schedule("", "nightly", every=5), "a schedule's name"),
        (lambda: admin.add_schedule("a", "nighty", every=5), "no task is named 'nighty'"),
        (
            lambda: admin.add_schedule("a", task(lambda: 0, name="n").using(priority=1), every=5),
            "of using",
        ),
        (lambda: admin.add_schedule("a", "nightly"), 'either "cron" or "every"'),
        (lambda: admin.add_schedule("a", "nightly", "@daily", 5), 'either "cron" or "every"'),
        (lambda: admin.add_schedule("a", "nightly", "61 * * * *"), "cron: expected a line"),
        (lambda: admin.add_schedule("a", "nightly", every=5, args={"customer": "x"}), "customer"),
        (lambda: admin.add_schedule("a", "nightly", every=5, args={"note": "x" * 20_000}), "16 KB"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(report, redis_server, edit, message):
    with pytest.raises((ConfigurationError, InvalidArguments), match=message):
        edit()
    assert redis_server.client.keys() == []
