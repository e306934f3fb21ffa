"""Django's documented behaviour, clause by clause, through the real scripts on a fake Redis."""

import asyncio
import copy
import pickle
from datetime import UTC, date, datetime, timedelta
from unittest import mock

import django
import pytest
from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models import TextChoices
from django.utils import timezone
from freezegun import freeze_time

from redis_tasks import Cancelled, InvalidArguments, JobFailed, admin, get_job, send
from redis_tasks.tasks.registry import registry
from tests.django_integration.backend.conftest import BACKEND

theirs = pytest.importorskip("django.tasks", reason="django.tasks needs Django 6.0 or later")
errors = pytest.importorskip("django.tasks.exceptions")


def refreshed(result):
    result.refresh()
    return result


def test_all_four_features_are_supported(tasks):
    backend = theirs.default_task_backend
    assert backend.supports_defer and backend.supports_async_task
    assert backend.supports_get_result and backend.supports_priority
    assert backend.check() == []


def test_a_result_is_ready_and_then_successful(tasks, task_queue):
    before = timezone.now()
    result = tasks.echo.enqueue(1, "$uuid", args=[3])
    assert (result.status, result.is_finished, result.attempts) == ("READY", False, 0)
    assert (result.task, result.backend) == (tasks.echo, "default")
    assert (result.args, result.kwargs, result.errors) == ([1, "$uuid"], {"args": [3]}, [])
    assert result.started_at is result.last_attempted_at is result.finished_at is None
    assert tasks.echo.get_result(result.id) == result
    with pytest.raises(ValueError, match="not finished"):
        _ = result.return_value

    task_queue.drain()
    assert result.status == "READY"  # until it is refreshed
    assert refreshed(result).status is theirs.TaskResultStatus.SUCCESSFUL
    assert result.return_value == [[1, "$uuid"], {"args": [3]}]
    assert (result.attempts, result.errors) == (1, [])
    assert before <= result.enqueued_at <= result.started_at == result.last_attempted_at
    assert result.started_at <= result.finished_at <= timezone.now()


class Colour(TextChoices):
    RED = "red"


def test_arguments_follow_djangos_rule_not_ours(tasks, task_queue):
    result = tasks.echo.enqueue((1, 2), b"text", Colour.RED, {1: None})
    task_queue.drain()
    assert refreshed(result).return_value[0] == result.args == [[1, 2], "text", "red", {"1": None}]
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(date.today())
    assert task_queue.jobs == []


@pytest.mark.parametrize("name", ["decline", "adecline"])
def test_a_failure_has_its_class_and_traceback(tasks, task_queue, signals, caplog, name):
    result = getattr(tasks, name).enqueue()
    with pytest.raises(tasks.Declined):
        task_queue.drain()
    [error] = refreshed(result).errors
    assert (result.status, result.is_finished) == ("FAILED", True)
    assert error.exception_class is tasks.Declined
    assert 'raise Declined("no funds")' in error.traceback
    assert signals[-1][0] == "finished" and signals[-1][3].errors == [error]
    *_, logged = [record for record in caplog.records if record.name == "django.tasks"]
    assert logged.exc_info[0] is tasks.Declined
    with pytest.raises(ValueError, match="Task failed"):
        _ = result.return_value


@pytest.mark.parametrize(
    ("name", "kind"), [("unserializable", TypeError), ("large", InvalidArguments)]
)
def test_a_value_that_can_not_be_stored_is_a_failure(
    tasks, task_queue, signals, settings, name, kind
):
    settings.REDIS_TASKS = {"MAX_PAYLOAD": 1000}
    result = getattr(tasks, name).enqueue()
    with pytest.raises(kind):
        task_queue.drain()
    assert refreshed(result).errors[0].exception_class is kind
    assert signals[-1][2] == "FAILED"


def test_a_large_job_has_a_result_too(tasks, task_queue):
    result = tasks.echo.enqueue(text := "x" * 100_000)
    task_queue.drain()
    assert tasks.echo.get_result(result.id).args == refreshed(result).return_value[0] == [text]


def test_the_context_is_the_running_result(tasks, task_queue):
    result = tasks.introspect.enqueue(7)
    task_queue.drain()
    assert refreshed(result).return_value == [1, result.id, [7], "RUNNING", "RUNNING", 1, 7]


@pytest.mark.parametrize("eager", [False, True])
def test_each_signal_is_sent_once_and_in_order(tasks, signals, settings, request, eager):
    settings.REDIS_TASKS = {"EAGER": eager}
    task_queue = None if eager else request.getfixturevalue("task_queue")
    result = tasks.echo.enqueue(1)
    assert result.is_finished == eager
    if task_queue:
        task_queue.drain()
    assert [heard[:3] for heard in signals] == [
        ("enqueued", "RedisBackend", "READY"),
        ("started", "RedisBackend", "RUNNING"),
        ("finished", "RedisBackend", "SUCCESSFUL"),
    ]
    assert {heard[3].id for heard in signals} == {result.id}
    assert signals[-1][3].return_value == refreshed(result).return_value == [[1], {}]


def test_a_broken_receiver_does_not_fail_the_job(tasks, task_queue, caplog):
    def broken(**kwargs):
        raise RuntimeError("in the receiver")

    theirs.signals.task_finished.connect(broken)
    try:
        result = tasks.echo.enqueue()
        task_queue.drain()
    finally:
        theirs.signals.task_finished.disconnect(broken)
    assert refreshed(result).status == "SUCCESSFUL"
    assert "in the receiver" in caplog.text


def test_priority_queue_and_run_after_are_obeyed_and_remembered(tasks, task_queue):
    tasks.order.clear()
    later = tasks.record.using(run_after=timezone.now() + timedelta(hours=1))
    result = later.enqueue("later")
    for priority in (-100, 0, 100):
        tasks.record.using(priority=priority, queue_name="mail").enqueue(priority)
    assert [job.queue for job in task_queue.jobs] == ["default", "mail", "mail", "mail"]
    task_queue.drain()
    assert (tasks.order, refreshed(result).status) == ([100, 0, -100], "READY")
    assert tasks.record.get_result(result.id).task == later
    task_queue.drain(scheduled=True)
    assert refreshed(result).status == "SUCCESSFUL"


def test_without_use_tz_times_are_naive_and_local(tasks, task_queue, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    result = tasks.echo.using(run_after=datetime(2100, 1, 1, 9)).enqueue()
    assert task_queue.jobs[0].eta == datetime(2100, 1, 1, tzinfo=UTC)
    task_queue.drain(scheduled=True)
    assert result.enqueued_at <= refreshed(result).started_at <= result.finished_at
    assert result.finished_at <= timezone.now()


@pytest.mark.django_db
def test_async_tasks_and_methods(tasks, task_queue):
    async def scenario():
        result = await tasks.acount_groups.aenqueue()
        assert await tasks.acount_groups.aget_result(result.id) == result
        await task_queue.adrain()
        await result.arefresh()
        return result.return_value

    Group.objects.create(name="a")
    assert asyncio.run(scenario()) == [1, 1]


def test_unknown_and_foreign_results(tasks, task_queue):
    ours = send("another.kind", result_ttl=60)
    for result_id in ("", "123", 123, "a b\n", f"default.{'0' * 20}", ours.id):
        with pytest.raises(errors.TaskResultDoesNotExist):
            theirs.default_task_backend.get_result(result_id)
    with pytest.raises(errors.TaskResultMismatch):
        tasks.decline.get_result(tasks.echo.enqueue().id)


def test_invalid_tasks_are_refused(tasks, task_queue, settings):
    for wrong in ({"priority": 101}, {"queue_name": "unlisted"}, {"run_after": datetime.now()}):
        with pytest.raises(errors.InvalidTask):
            tasks.echo.using(**wrong)
    settings.TASKS = {"default": BACKEND | {"QUEUES": []}}
    assert len(tasks.echo.using(queue_name="q" * 42).enqueue().id) < 64
    for name in ("q" * 43, "two words", " mail", "{tag}"):
        with pytest.raises(errors.InvalidTask, match="queue_name"):
            tasks.echo.using(queue_name=name)


def test_a_waiting_job_outlives_its_queues_place_in_the_settings(tasks, task_queue, settings):
    result = tasks.record.using(queue_name="mail").enqueue(1)
    settings.TASKS = {"default": BACKEND | {"QUEUES": ["default"]}}
    task_queue.drain()
    assert refreshed(result).status == "SUCCESSFUL"


@pytest.mark.skipif(django.VERSION < (6, 1), reason="Django's tasks can be pickled from 6.1")
def test_a_result_can_be_cached(tasks, task_queue):
    result = tasks.echo.using(priority=1).enqueue(1)
    assert pickle.loads(pickle.dumps(result)) == copy.deepcopy(result) == result


def test_retries_are_attempts_and_only_the_last_finishes(tasks, task_queue, signals, settings):
    settings.REDIS_TASKS = {"TASK_DEFAULTS": {"retries": 2, "unique": True}}
    result = tasks.flaky.enqueue(3)
    with pytest.raises(ConnectionResetError):
        task_queue.drain()
    assert (refreshed(result).status, result.attempts, len(result.errors)) == ("READY", 1, 1)
    task_queue.drain(scheduled=True)
    assert (refreshed(result).return_value, result.attempts) == (2, 3)
    assert result.started_at < result.last_attempted_at
    assert [heard[0] for heard in signals] == ["enqueued", *["started"] * 3, "finished"]
    assert tasks.flaky.enqueue(1).id != tasks.flaky.enqueue(1).id


def test_a_snooze_is_no_error(tasks, task_queue):
    result = tasks.snoozer.enqueue()
    task_queue.drain(scheduled=True)
    assert (refreshed(result).status, result.errors) == ("SUCCESSFUL", [])


def test_a_dead_job_that_is_retried_keeps_its_history(tasks, task_queue):
    result = tasks.flaky.enqueue(2)
    with pytest.raises(ConnectionResetError):
        task_queue.drain()
    admin.retry(result.id)
    assert (refreshed(result).status, result.finished_at) == ("READY", None)
    task_queue.drain()
    assert (refreshed(result).return_value, result.attempts) == (1, 2)


def test_a_job_that_never_starts_has_failed_with_a_reason(tasks, task_queue, settings):
    settings.REDIS_TASKS = {"TASK_DEFAULTS": {"expires": 60}}
    with freeze_time() as clock:
        cancelled, expired = tasks.echo.enqueue(), tasks.echo.enqueue()
        get_job(cancelled.id).cancel()
        assert refreshed(cancelled).errors[0].exception_class is Cancelled
        clock.tick(61)
        task_queue.drain()
        assert refreshed(cancelled).status == refreshed(expired).status == "FAILED"
    assert (expired.errors[0].exception_class, expired.attempts) == (JobFailed, 0)
    assert "expired" in expired.errors[0].traceback


@pytest.mark.skipif(django.VERSION < (6, 1), reason="Django passes options on from 6.1")
def test_djangos_decorator_takes_our_options(tasks, task_queue):
    result = tasks.with_options.using(priority=1).enqueue()
    with pytest.raises(KeyError):
        task_queue.drain(scheduled=True)
    kinds = [error.exception_class for error in refreshed(result).errors]
    assert kinds == [ConnectionResetError, KeyError]
    with pytest.raises(errors.InvalidTask, match="retries: expected a whole number"):
        theirs.task(retries="many")(tasks.undecorated)


@pytest.mark.parametrize(("options", "kept"), [({}, 86400), ({"RESULT_TTL": "60"}, 60)])
def test_a_result_is_forgotten_after_its_time(tasks, task_queue, settings, options, kept):
    settings.TASKS = {"default": BACKEND | {"OPTIONS": options}}
    with freeze_time() as clock:
        result = tasks.echo.enqueue()
        clock.tick(2 * kept)  # the time counts from its end
        task_queue.drain()
        clock.tick(kept - 1)
        assert refreshed(result).is_finished
        clock.tick(2)
        with pytest.raises(errors.TaskResultDoesNotExist):
            result.refresh()


def test_results_can_be_turned_off(tasks, task_queue, signals, settings):
    settings.TASKS = {"default": BACKEND | {"OPTIONS": {"result_ttl": None}}}
    settings.REDIS_TASKS = {"TASK_DEFAULTS": {"retries": 1}}
    result = tasks.flaky.enqueue(2)
    task_queue.drain(scheduled=True)
    assert (signals[-1][2], signals[-1][3].attempts) == ("SUCCESSFUL", 2)
    with pytest.raises(errors.TaskResultDoesNotExist):
        result.refresh()


def test_a_mistake_in_the_settings_is_named(tasks, settings):
    settings.TASKS = {"default": BACKEND | {"OPTIONS": {"url": "redis://"}}}
    with pytest.raises(errors.InvalidTaskBackend, match=r"unknown key 'url'.*REDIS_TASKS"):
        tasks.echo.enqueue()
    settings.TASKS, settings.INSTALLED_APPS = {"default": BACKEND}, []
    assert "INSTALLED_APPS" in theirs.default_task_backend.check()[0].hint


@pytest.mark.django_db
def test_in_a_transaction_a_result_exists_until_it_is_rolled_back(tasks, task_queue):
    with transaction.atomic():
        result = tasks.echo.enqueue(1)
        assert tasks.echo.get_result(result.id) == result
        transaction.set_rollback(True)
    assert task_queue.jobs == []
    with pytest.raises(errors.TaskResultDoesNotExist):
        result.refresh()


def test_it_can_be_sent_by_name_as_a_schedule_does(tasks, task_queue, signals):
    send(tasks.echo.module_path, {"user_id": 42})
    task_queue.drain()
    assert signals[-1][3].return_value == [[], {"user_id": 42}]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("plus = task(lambda n: n + 1)\nminus = task(lambda n: n - 1)", "two tasks are named"),
        ("class Shop:\n    @task\n    def go(self, n=0): ...", "@staticmethod"),
    ],
)
def test_a_task_that_would_run_wrongly_is_refused(tasks, source, said):
    from django.tasks import task
    from django.tasks.exceptions import InvalidTask

    with mock.patch.dict(registry), pytest.raises(InvalidTask, match=said):
        exec(source, {"__name__": "shop.mistakes", "task": task})
