"""What `drain()` and `EAGER` have in common: a job behaves as it would in a worker."""

import asyncio
from unittest import mock
from uuid import uuid4

import pytest
from django.utils import translation

from redis_tasks import InvalidArguments, JobFailed, chain, current_job, get_job, group, task
from tests.testing import tasks


def test_arguments_go_through_the_codec(finish, seen):
    value = [uuid4()]
    tasks.note.delay(value)
    with pytest.raises(InvalidArguments, match="got object"):
        tasks.note.delay(object())
    finish()
    assert seen == [value]
    assert seen[0] is not value


def test_jobs_sent_by_jobs_run_too(finish, seen):
    tasks.fan_out.using(countdown=3600).delay(3)
    finish()
    assert seen == [0, 1, 2]


def test_retries_and_snoozes_do_not_wait(finish, seen):
    tasks.snoozer.delay(times=1)
    finish()
    tasks.flaky.delay(succeeds_at=3)
    finish()
    assert seen == ["tried", "tried", 1, 2, 3]


def test_the_last_failure_is_raised_and_reported(finish, seen):
    with pytest.raises(ConnectionResetError):
        tasks.flaky.delay(succeeds_at=9)
        finish()
    finish()
    assert seen == [1, 2, 3, (tasks.flaky.name, "ConnectionResetError")]


def test_an_expected_failure_is_not_raised(finish):
    job = tasks.expectedly_fails.using(result_ttl=60).delay()
    finish()
    with pytest.raises(JobFailed, match="KeyError"):
        job.result()


def test_endless_snoozing_is_an_error(finish):
    with pytest.raises(JobFailed, match="100 times"):
        tasks.snoozer.delay(times=10**6)
        finish()


def test_results_and_progress_can_be_read(finish):
    job = get_job(tasks.double.delay(2).id)
    finish()
    assert (job.status(), job.result(), job.progress()) == ("succeeded", (2, 4), (1, 1, "done"))
    assert not job.cancel()


def test_a_result_that_can_not_be_stored_is_raised(finish):
    opaque = task(name="opaque", result_ttl=60)(lambda: object())
    with pytest.raises(JobFailed, match=r"^InvalidResult: the result of opaque can't be stored"):
        opaque.delay()
        finish()


def test_workflows_cross_queues(finish, seen):
    chain(tasks.note.using(queue="z").prepare("a"), tasks.total.prepare()).delay()
    finish()
    group([tasks.double.prepare(1), tasks.double.prepare(2)], then=tasks.total.prepare()).delay()
    finish()
    assert seen == ["a", "a", [(1, 2), (2, 4)]]


def test_steps_and_checkpoints_outlast_a_retry(finish, seen):
    tasks.resumable.delay()
    finish()
    assert seen == ["step", None, 7]


def test_a_job_has_a_context_of_its_own(finish, seen):
    language = task(name="language")(lambda: seen.append(translation.get_language()))
    with translation.override("de"):
        language.delay()
        finish()
    assert seen == ["en-us"]
    assert not current_job()


def test_it_all_works_from_a_coroutine(finish, seen):
    async def scenario():
        await tasks.anote.adelay(1)
        await tasks.note.adelay(2)
        tasks.anote.delay(3)
        tasks.note.delay(4)
        finish()

    asyncio.run(scenario())
    assert seen == [1, 2, 3, 4]


def test_delay_can_be_patched_instead(finish, seen):
    with mock.patch("tests.testing.tasks.note.delay") as delay:
        tasks.fan_out.delay(1)
        finish()
    delay.assert_called_once_with(0)
    tasks.note.delay(1)
    finish()
    assert seen == [1]
