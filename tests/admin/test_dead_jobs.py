"""failures, retry, delete and schedules."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from redis_tasks import ConfigurationError, admin, get_job, send, task
from tests.support.job_states import bury, hold, ids_of

pytestmark = pytest.mark.usefixtures("redis")


def test_failures_are_grouped_by_queue_task_and_type_largest_first():
    bury(1, "shop.charge", KeyError("k"))
    bury(2, "shop.charge", ValueError("older"))
    [newest] = bury(1, "shop.charge", ValueError("newer"), first=9)
    bury(2, "shop.notify", ValueError("mail"), queue="mail")
    groups = admin.failures()
    assert [(g.queue, g.task, g.type, g.count) for g in groups] == [
        ("default", "shop.charge", "ValueError", 3),
        ("mail", "shop.notify", "ValueError", 2),
        ("default", "shop.charge", "KeyError", 1),
    ]
    largest = groups[0]
    assert (largest.message, largest.job_id, largest.args) == ("newer", newest, {"n": 9})
    assert largest.latest == admin.job(newest).time
    assert admin.failures(task="shop.notify") == admin.failures(queue="mail") == groups[1:2]

    assert admin.delete(all=True, task=largest.task, error_type=largest.type) == 3
    assert admin.failures() == groups[1:]


def test_a_group_leaves_large_arguments_out():
    send("shop.work", {"text": "x" * 100_000})
    hold(1, error=ValueError())
    assert [group.args for group in admin.failures()] == [{}]


def test_retrying_all_keeps_the_order_and_reports_progress():
    ids, told = bury(250), []
    assert admin.retry(all=True, progress=told.append) == 250
    assert ids_of(admin.jobs("ready")) == ids
    assert told == sorted(told) and len(told) > 1 and told[-1] == 250


def test_jobs_that_die_again_at_once_are_retried_only_once():
    bury(250)

    def die_again(done):
        hold(admin.status()["queues"]["default"]["ready"], error=ValueError())

    assert admin.retry(all=True, progress=die_again) == 250
    assert admin.count_dead() == 250


def test_a_job_is_retried_once_however_often_it_is_named():
    [job_id] = bury(1)
    seen = admin.job(job_id)
    assert admin.retry(job_id, seen, job_id) == 1
    assert admin.retry(seen) == admin.delete(seen) == 0
    assert ids_of(admin.jobs("ready")) == [job_id]


def test_no_mistake_deletes_everything():
    [job_id, _] = bury(2)
    assert admin.delete(None) == admin.delete("") == admin.delete(job_id, task="other") == 0
    for jobs, keywords in [((), {}), ((job_id,), {"all": True}), ((), {"all": True, "error": " "})]:
        with pytest.raises(ConfigurationError):
            admin.delete(*jobs, **keywords)
    with pytest.raises(TypeError, match="tsak"):
        admin.delete(all=True, tsak="other")
    assert admin.count_dead() == 2


def test_deleting_leaves_no_key_behind(redis):
    bury(3)
    redis.lpush("{rt:default}:ready", "not a job")
    hold(1, error=ValueError())
    assert admin.delete(all=True, error_type="Unreadable") == 1
    assert admin.delete(all=True) == 3
    assert redis.keys("*dead*") == []


def test_a_schedule_is_listed_and_can_be_run_now():
    @task(name="shop.nightly", cron="0 3 * * *", queue="reports")
    def nightly(): ...

    [schedule] = admin.schedules()
    assert (schedule.name, schedule.queue) == ("shop.nightly", "reports")
    assert schedule.next_tick.hour == 3 and schedule.next_tick > datetime.now(UTC)
    assert admin.job(admin.run_schedule("shop.nightly")).task == "shop.nightly"
    assert admin.schedules() == [schedule]
    with pytest.raises(ConfigurationError, match=r"Did you mean shop\.nightly"):
        admin.run_schedule("shop.nigthly")


def test_jobs_may_be_named_by_handle_in_a_list_or_by_a_listing():
    ids = bury(5)
    assert admin.delete([]) == 0
    assert admin.delete(ids[:2]) == 2
    assert admin.retry(get_job(ids[2])) == 1
    assert admin.retry(admin.jobs("failed")) == 2
    sent = admin.send("shop.work", {"n": 5})
    assert sorted(ids_of(admin.jobs("queued"))) == sorted([*ids[2:], sent.id])


@pytest.mark.parametrize("repair", [admin.delete, admin.retry])
@pytest.mark.parametrize(
    ("name", "other", "own"),
    [
        ("task", "shop.other", "shop.work"),
        ("queue", "mail", "Default"),
        ("error", "timed out", "declined"),
        ("error_type", "KeyError", "ValueError"),
        ("before", datetime(2001, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)),
    ],
)
def test_every_filter_holds_for_a_listed_job(repair, name, other, own):
    bury(3)
    listed = list(admin.jobs("dead"))
    assert repair(listed, **{name: other}) == 0
    assert repair(listed[0], listed[2], **{name: own}) == 2
    assert ids_of(admin.jobs("dead")) == [listed[1].id]


def test_a_listed_job_is_judged_and_retried_as_it_is_stored_now():
    [job_id] = bury(1)
    stale = admin.job(job_id)
    admin.retry(job_id)
    hold(1, error=KeyError("later"))
    assert admin.delete(stale, error_type="ValueError") == 0
    assert admin.delete(stale, before=stale.time) == 0
    assert admin.retry(replace(stale, body=b"out of date"), error_type="KeyError") == 1
    assert [(job.id, job.args) for job in admin.jobs("ready")] == [(job_id, {"n": 0})]


def test_reading_changes_nothing(redis):
    task(name="shop.beat", every=60)(lambda: None)
    [dead] = bury(1)
    tracked = send("shop.work", result_ttl=60)
    changes = redis.info("persistence")["rdb_changes_since_last_save"]
    [schedule] = admin.schedules()
    assert 50 < (schedule.next_tick - datetime.now(UTC)).total_seconds() <= 60
    for read in (admin.status, admin.queues, admin.failures, admin.count_dead, admin.doctor):
        read()
    admin.task_stats(), admin.history(), admin.job(dead), admin.job(tracked.id)
    for state in admin.STATES:
        admin.page(state)
    assert redis.info("persistence")["rdb_changes_since_last_save"] == changes
