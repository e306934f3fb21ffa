"""Options that make no sense fail early, with a message. None of this needs a server."""

import asyncio
import re

import pytest

from redis_tasks import ConfigurationError, InvalidArguments, chain, current_job, group, task
from redis_tasks.tasks.registry import registry


@pytest.fixture(autouse=True)
def forget_tasks():
    before = dict(registry)
    yield
    registry.clear()
    registry.update(before)


def greet(user_id: int = 0):
    return user_id


def needs_two(first, second):
    return first, second


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"unique": True, "debounce": 1}, "choose one"),
        ({"cron": "* * * * *", "every": 1}, "cron or every"),
        ({"debounce": 1, "every": 1}, "debounce decides"),
        ({"debounce": 10, "expires": 5}, "would expire before"),
        ({"retry_on": OSError}, "without retries"),
        ({"key": "{user_id}"}, "key has no effect"),
        ({"key": "{userid}", "unique": True}, "Did you mean user_id?"),
        ({"key": "{user_id", "unique": True}, "isn't a format"),
        ({"key": "{}", "unique": True}, "names no parameter"),
        ({"timezone": "UTC"}, "without cron"),
        ({"cron": "* * * * *", "timezone": "Europe/Pariss"}, "Did you mean Europe/Paris?"),
        ({"cron": "every minute"}, "*/5 * * * *"),
        ({"cron": "0 0 31 2 *"}, "0 0 31 2 *"),
        ({"every": 0}, "every"),
        ({"rate_limit": "fast"}, "100/s"),
        ({"rate_limit": "0/s"}, "100/s"),
        ({"rate_limit": 10}, "100/s"),
        ({"concurrency": 0}, "concurrency"),
        ({"priority": 101}, "-100 to 100"),
        ({"result_ttl": -1}, "result_ttl"),
        ({"on_failure": print}, "expected a @task"),
        ({"concurency": 1}, "Did you mean concurrency?"),
        ({"countdown": 1}, "countdown"),
    ],
    ids=str,
)
def test_senseless_options_fail_at_decoration(options, complaint):
    with pytest.raises(ConfigurationError, match=f"greet: .*{re.escape(complaint)}"):
        task(**options)(greet)


def test_the_signature_must_suit_the_role():
    with pytest.raises(ConfigurationError, match="a scheduled task gets no arguments"):
        task(every=1)(needs_two)
    with pytest.raises(ConfigurationError, match="must take one argument"):
        task(on_failure=task(needs_two))(greet)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ({"rate_limit": " 10 / Minute "}, {"rate_limit": "10/m"}),
        ({"rate_limit": "10/60s"}, {"rate_limit": "10/m"}),
        ({"concurrency": "8", "priority": " -3"}, {"concurrency": 8, "priority": -3}),
        (
            {"cron": " @Daily", "timezone": "europe/paris "},
            {"cron": "0 0 * * *", "timezone": "Europe/Paris"},
        ),
    ],
    ids=str,
)
def test_options_work_as_people_type_them(typed, clean):
    assert task(**typed)(greet).plan().options == task(**clean)(greet).plan().options


def test_a_limited_job_cannot_escape_to_another_queue():
    with pytest.raises(ConfigurationError, match="limits are kept in queue 'default'"):
        task(concurrency=1)(greet).using(queue="other").prepare()


def test_a_workflow_takes_only_calls():
    plain, merged = task(greet), task(name="merged", unique=True)(greet)
    with pytest.raises(InvalidArguments, match=r"Pass task\.prepare"):
        chain(plain)
    with pytest.raises(InvalidArguments, match="one by one"):
        chain([plain.prepare()])
    with pytest.raises(InvalidArguments, match="in a list"):
        group(plain.prepare())
    with pytest.raises(InvalidArguments, match="merged can't be a step"):
        group([merged.prepare()])


def test_a_workflow_with_too_many_links_is_refused_before_anything_is_sent():
    call = task(greet).prepare()
    with pytest.raises(InvalidArguments, match="at most 500 steps can wait"):
        chain(call, group([call] * 501)).delay()
    with pytest.raises(InvalidArguments, match="Put a single step between them"):
        chain(group([call] * 20_000), group([call] * 500)).delay()


def test_in_a_plain_call_the_jobs_methods_work_and_save_nothing():
    job = current_job()
    job.checkpoint(5)
    job.report(done=1, total=2)
    assert [job.step("same name", greet, number) for number in (1, 2)] == [1, 2]
    assert asyncio.run(job.astep("sleep", asyncio.sleep, 0, "woke")) == "woke"
    assert not job
    assert (job.cursor, job.previous, job.stopping, job.attempt) == (None, None, False, 1)
