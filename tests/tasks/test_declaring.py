"""`@task` and `using()`: their options as people type them, and mistakes that fail early."""

import functools
import inspect
from datetime import UTC, datetime, timedelta

import pytest

from redis_tasks import (
    ConfigurationError,
    InvalidArguments,
    chain,
    current_job,
    enqueue_many,
    send,
    task,
)
from redis_tasks.app.application import current_app
from redis_tasks.config.settings import read_settings
from redis_tasks.tasks.registry import registry


@pytest.fixture(autouse=True)
def forget_tasks(task_queue):
    before = dict(registry)
    yield
    registry.clear()
    registry.update(before)


def greet(user_id: int, *, locale: str = "en"):
    """Say hello."""
    return user_id, locale


def test_a_task_still_looks_and_works_like_its_function():
    made = task(greet)
    assert made(1, locale="de") == (1, "de")
    assert (made.name, made.__doc__) == (f"{__name__}.greet", "Say hello.")
    assert inspect.signature(made) == inspect.signature(greet)


def test_the_defaults():
    options = task(greet).plan().options
    assert (options.queue, options.retries, options.backoff) == ("default", 0, 2)
    assert (options.timeout, options.expires, options.priority) == (600, None, 0)
    assert (options.validate, options.unique, options.result_ttl) == (True, False, None)


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("queue", " mail ", "mail"),
        ("retries", "3", 3),
        ("retries", 3.0, 3),
        ("timeout", "90", 90),
        ("timeout", timedelta(hours=1), 3600),
        ("timeout", None, None),
        ("backoff", 0, 0),
        ("priority", "-5", -5),
        ("aliases", "old.name", ("old.name",)),
        ("throws", KeyError, (KeyError,)),
        ("throws", [KeyError, OSError], (KeyError, OSError)),
        ("validate", "false", False),
    ],
)
def test_an_option_works_as_it_is_typed(name, typed, meant):
    assert getattr(task(**{name: typed})(greet).plan().options, name) == meant


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"max_retries": 3}, "Did you mean retries?"),
        ({"queue_name": "mail"}, "Did you mean queue?"),
        ({"countdown": 5}, "unknown key 'countdown'. It is an option of using()"),
        ({"time_limit": 5}, "Did you mean timeout?"),
        ({"retry": 3}, "Did you mean retries?"),
        ({"bind": True}, "current_job()"),
        ({"queue": "a,b"}, "queue: expected up to 64 letters"),
        ({"retries": -1}, "retries: expected at least 0"),
        ({"retries": True}, "retries: expected a whole number"),
        ({"retries": 1.5}, "retries: expected a whole number"),
        ({"retry_on": OSError}, "retry_on has no effect without retries"),
        ({"throws": KeyError()}, "throws: expected exception classes"),
        ({"timeout": 0}, "timeout: expected at least"),
        ({"timeout": "5m"}, "timeout: expected seconds"),
        ({"priority": 101}, "priority: expected -100 to 100"),
    ],
)
def test_a_wrong_option_fails_at_decoration(options, said):
    with pytest.raises(ConfigurationError, match=r"test_declaring\.greet: ") as caught:
        task(**options)(greet)
    assert said in str(caught.value)


@pytest.mark.parametrize("given", ["mail", functools.partial(greet, 1), lambda: (yield)])
def test_only_a_function_that_runs_when_called_can_be_a_task(given):
    with pytest.raises(ConfigurationError):
        task(given)


def test_two_functions_can_not_share_a_name():
    task(greet)
    task(greet)  # as when a module is imported again
    for options in ({"name": f"{__name__}.greet"}, {"aliases": [f"{__name__}.greet"]}):
        with pytest.raises(ConfigurationError, match="two tasks are named"):
            task(**options)(lambda: None)


def test_using_makes_a_copy_and_never_takes_an_argument(task_queue):
    made = task(lambda queue, countdown: None)
    made.using(queue="slow").using(countdown="60").delay(queue="mine", countdown=1)
    made.delay("mine", 1)
    assert [(job.queue, bool(job.eta)) for job in task_queue.jobs] == [
        ("slow", True),
        ("default", False),
    ]
    assert [job.args for job in task_queue.jobs] == [{"queue": "mine", "countdown": 1}] * 2


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"eta": datetime(2100, 1, 1)}, "expected a datetime with a time zone"),
        ({"eta": datetime(2100, 1, 1, tzinfo=UTC), "countdown": 1}, "not both"),
        ({"expires": datetime(2100, 1, 1)}, "expected a datetime with a time zone"),
        (dict.fromkeys(["eta", "expires"], datetime(2100, 1, 1, tzinfo=UTC)), "before its eta"),
        ({"countdown": 60, "expires": 30}, "would expire before its countdown"),
        ({"countdown": float("inf")}, "at most 100 years"),
        ({"meta": [1]}, "meta: expected a dict"),
        ({"user_id": 1}, "unknown key 'user_id'"),
        ({"delay": 5}, "Give countdown"),
        ({"unique": True}, "It is an option of @task"),
    ],
)
def test_a_wrong_option_fails_in_using(options, said):
    with pytest.raises(ConfigurationError, match=said):
        task(greet).using(**options)


def test_an_option_among_the_arguments_is_shown_its_place():
    with pytest.raises(InvalidArguments, match=r"using\(countdown=\.\.\.\)\.delay"):
        task(greet).delay(1, countdown=5)
    with pytest.raises(InvalidArguments, match=r"'user_id'\.$"):
        task(lambda user_id, queue: None).delay(queue="mine")


def test_nothing_is_sent_if_one_call_is_refused(task_queue):
    made = task(greet)
    with pytest.raises(InvalidArguments, match=r"greet\(user_id\): expected int, got str"):
        enqueue_many(made.prepare(user_id) for user_id in (1, "2"))
    with pytest.raises(InvalidArguments, match=r"greet\(user_id\): expected int, got str"):
        send(made.name, {"user_id": "2"})
    with pytest.raises(InvalidArguments, match="got object"):
        made.using(meta={"request": object()}).delay(1)
    assert task_queue.jobs == []


HUGE = "x" * 20_000_000


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: task(name=HUGE)(greet),
        lambda: task(aliases=[HUGE])(greet),
        lambda: task(on_failure=HUGE)(greet),
        lambda: task(unique=True, key=HUGE)(greet),
        lambda: task(cron=HUGE)(greet),
        lambda: task(cron="@daily", timezone=HUGE)(greet),
        lambda: task(rate_limit=HUGE)(greet),
        lambda: task(**{HUGE: 1})(greet),
        lambda: task(type(HUGE, (), {})),
        lambda: task(HUGE),
        lambda: task(greet).using(queue=HUGE),
        lambda: task(greet).using(countdown=HUGE),
        lambda: task(greet).using(database=HUGE),
        lambda: task(greet).delay(1, **{HUGE: 1}),
        lambda: send(HUGE),
        lambda: send("shop.\ud800"),
        lambda: chain(on_failure=HUGE),
        lambda: read_settings({"SCHEDULE": {HUGE: {"task": "shop.work", "every": 1}}}),
        lambda: read_settings({"SCHEDULE": {"beat": {"task": HUGE, "every": 1}}}),
        lambda: current_job().step(HUGE, int),
        lambda: current_job().report(HUGE),
    ],
)
def test_huge_text_is_refused_in_few_words(mistake, task_queue):
    with pytest.raises((ConfigurationError, InvalidArguments)) as caught:
        mistake()
    assert len(str(caught.value).encode()) < 600
    assert task_queue.jobs == []


def test_an_error_of_a_middleware_is_not_taken_for_a_wrong_argument(monkeypatch):
    monkeypatch.setattr(current_app().hooks, "before_send", [lambda task, queue, meta: meta.user])
    made = task(greet)
    with pytest.raises(AttributeError, match="no attribute 'user'"):
        enqueue_many([made.prepare(1)])
    with pytest.raises(InvalidArguments, match=r"pass task\.prepare"):
        enqueue_many([made])


def test_a_value_that_a_middleware_adds_is_not_blamed_on_using(monkeypatch):
    hooks = [lambda task, queue, meta: meta.update(user=object())]
    monkeypatch.setattr(current_app().hooks, "before_send", hooks)
    with pytest.raises(InvalidArguments, match=r"greet\.before_send\(user\)"):
        task(greet).delay(1)


def test_an_error_in_filling_in_a_key_keeps_its_cause():
    with pytest.raises(InvalidArguments) as caught:
        task(unique=True, key="{user_id.name}")(greet).delay(1)
    assert isinstance(caught.value.__cause__, AttributeError)
