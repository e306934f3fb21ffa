"""The `task_queue` fixture and `capture()`. No Redis listens at the tests' URL."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from freezegun import freeze_time

from redis_tasks import BrokerUnavailable, JobFailed, admin, enqueue_many, send
from redis_tasks.testing import capture
from tests.testing import tasks


def test_jobs_wait_until_they_are_drained(task_queue, seen):
    job = tasks.welcome.using(queue="mail", meta={"tenant": 1}).delay(user := uuid4(), locale="de")
    [waiting] = task_queue.jobs
    assert (waiting.task, waiting.args) == (tasks.welcome.name, {"user": user, "locale": "de"})
    assert (waiting.id, waiting.queue, waiting.eta) == (job.id, "mail", None)
    assert waiting.meta == {"tenant": 1}
    assert seen == []
    task_queue.drain()
    assert (seen, task_queue.jobs) == ([(user, "de")], [])


def test_jobs_are_listed_as_they_were_sent_and_run_by_priority(task_queue, seen):
    tasks.note.using(queue="z", countdown=60).delay(0)
    tasks.note.delay(1)
    tasks.note.using(priority=5).delay(2)
    enqueue_many(tasks.note.prepare(number) for number in (3, 4))
    assert [job.args["value"] for job in task_queue.jobs] == [0, 1, 2, 3, 4]
    task_queue.drain()
    assert seen == [2, 1, 3, 4]


def test_delayed_jobs_run_only_when_asked_and_then_in_the_order_of_their_times(task_queue, seen):
    eta = datetime(2100, 1, 1, tzinfo=UTC)
    tasks.note.using(eta=eta).delay("last")
    tasks.note.using(countdown=600, queue="z").delay("first")
    task_queue.drain()
    assert (seen, task_queue.jobs[0].eta) == ([], eta)
    task_queue.drain(scheduled=True)
    assert (seen, task_queue.jobs) == (["first", "last"], [])


def test_a_frozen_clock_decides_what_is_due(task_queue, seen):
    with freeze_time("2040-01-01") as clock:
        tasks.note.using(countdown=timedelta(days=1)).delay("due")
        assert task_queue.jobs[0].eta == datetime(2040, 1, 2, tzinfo=UTC)
        clock.tick(timedelta(hours=23))
        task_queue.drain()
        assert seen == []
        clock.tick(timedelta(hours=2))
        task_queue.drain()
        assert seen == ["due"]


def test_a_failure_is_raised_and_the_next_drain_goes_on(task_queue, seen):
    tasks.flaky.delay(succeeds_at=2)
    tasks.note.delay("next")
    with pytest.raises(ConnectionResetError, match="no answer") as caught:
        task_queue.drain()
    assert caught.traceback[-1].name == "flaky"
    task_queue.drain()
    assert seen == [1, "next"]
    assert [job.task for job in task_queue.jobs] == [tasks.flaky.name]


def test_a_job_that_runs_out_of_retries_is_dead_and_can_be_retried(task_queue, seen):
    job = tasks.flaky.delay(succeeds_at=9)
    with pytest.raises(ConnectionResetError):
        task_queue.drain(scheduled=True)
    assert seen == [1, 2, 3]
    assert [waiting.task for waiting in task_queue.jobs] == [tasks.alarm.name]
    admin.retry(job.id)
    assert job.id in [waiting.id for waiting in task_queue.jobs]


def test_a_rate_limit_holds_unless_waits_are_skipped(task_queue, seen):
    enqueue_many(tasks.limited.prepare(number) for number in range(5))
    task_queue.drain()
    assert (seen, len(task_queue.jobs)) == ([0, 1], 3)
    task_queue.drain(scheduled=True)
    assert seen == [0, 1, 2, 3, 4]


def test_merged_and_cancelled_jobs_do_not_run(task_queue, seen):
    assert tasks.once.delay("a") == tasks.once.delay("a")
    tasks.note.delay("ready").cancel()
    tasks.note.using(countdown=60).delay("delayed").cancel()
    assert [job.args for job in task_queue.jobs] == [{"value": "a"}]
    task_queue.drain(scheduled=True)
    assert seen == ["a"]


def test_a_paused_queue_is_left_alone(task_queue, seen):
    tasks.note.using(countdown=60).delay()
    admin.pause("default")
    task_queue.drain(scheduled=True)
    assert (seen, len(task_queue.jobs)) == ([], 1)


def test_waiting_for_a_job_that_nothing_will_run_fails_at_once(task_queue):
    job = tasks.double.delay(1)
    assert job.status() == "queued"
    with pytest.raises(TimeoutError, match="drain"):
        job.result()


def test_a_job_that_always_sends_itself_for_later_does_not_hang_the_test(task_queue):
    tasks.poll.delay()
    with pytest.raises(JobFailed, match=r"tasks\.poll has been snoozed, or sent again"):
        task_queue.drain(scheduled=True)


def test_a_job_for_another_codebase_is_listed_but_can_not_run(task_queue):
    send("billing.charge", {"cents": 5})
    assert task_queue.jobs[0][:2] == ("billing.charge", {"cents": 5})
    with pytest.raises(JobFailed, match=r"no task is named 'billing\.charge'"):
        task_queue.drain()


def test_sends_from_threads_and_coroutines_are_caught(task_queue, seen):
    async def scenario():
        await tasks.anote.adelay("coroutine")
        await task_queue.adrain()

    thread = threading.Thread(target=tasks.note.delay, args=["thread"])
    thread.start()
    thread.join()
    asyncio.run(scenario())
    assert seen == ["thread", "coroutine"]


@pytest.mark.parametrize(
    "url", ["redis+sentinel://127.0.0.1:1/main", "rediss+cluster://127.0.0.1:1"]
)
def test_production_settings_make_no_difference(task_queue, settings, seen, url):
    settings.REDIS_TASKS = {"URL": url, "EAGER": True}
    tasks.note.delay(1)
    assert seen == []
    task_queue.drain()
    assert seen == [1]


def test_captures_nest_and_leave_nothing_behind(seen):
    with capture() as outer:
        tasks.note.delay("outer")
        with capture() as inner:
            tasks.note.delay("inner")
            assert [job.args["value"] for job in inner.jobs] == ["inner"]
            assert [job.args["value"] for job in outer.jobs] == ["outer"]
        assert [job.args["value"] for job in outer.jobs] == ["outer"]
    with pytest.raises(BrokerUnavailable):
        tasks.note.delay("real")
    inner.drain()
    assert seen == ["inner"]
