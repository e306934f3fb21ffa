"""`manage.py check` finds what would lose jobs or stop a worker."""

import pytest
from django.core import checks

from django_integration.adapter import app as django_app
from redis_tasks.app.application import activate
from tests.support.outbox import note

DJANGOS = "django.core.cache.backends.redis.RedisCache"


@pytest.fixture
def check(settings):
    """`check(**REDIS_TASKS)` returns the messages. No check connects, so any URL will do."""

    def run(**config):
        settings.REDIS_TASKS = config
        return checks.run_checks(tags=["redis_tasks"], include_deployment_checks=True)

    previous = activate(django_app)
    yield run
    activate(previous)


def ids(messages):
    return [message.id.removeprefix("redis_tasks.") for message in messages]


def test_sound_settings_pass(check):
    nightly = {"task": note.name, "cron": "0 3 * * *", "args": {"key": 1}}
    assert check() == check(SCHEDULE={"nightly": nightly}, IMPORTS=[note.__module__]) == []


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"LEESE": 5}, "LEASE"),
        ({"URL": "http://:secret@cache"}, "must begin with"),
        ({"TASK_DEFAULTS": {"retries": -1}}, "retries"),
        ({"MIDDLEWARE": ["shop.Missing"]}, "shop.Missing"),
        ({"IMPORTS": ["no_such_tasks"]}, "no_such_tasks"),
        ({"SCHEDULE": {"often": {"task": note.name + "s", "every": 5}}}, "no task is named"),
        ({"SCHEDULE": {"often": {"task": note.name, "every": 5}}}, "key"),
    ],
)
def test_a_bad_setting_is_one_error(check, config, said):
    [error] = check(**config)
    assert (error.id, error.is_serious()) == ("redis_tasks.E001", True)
    assert said in error.msg and "secret" not in error.msg


@pytest.mark.parametrize(
    ("jobs", "cache", "shared"),
    [
        ("redis://localhost:6379/0", {"LOCATION": "redis://127.0.0.1"}, True),
        ("redis://:secret@Store/2", {"LOCATION": "rediss://me:secret@store:6379?db=2"}, True),
        ("redis://store/2", {"LOCATION": "redis://store", "OPTIONS": {"db": "2"}}, True),
        ("redis://b/1", {"LOCATION": ["redis://a/1", "redis://b/1"]}, True),
        ("redis://b/1", {"LOCATION": "redis://a/1, redis://b/1"}, True),
        ("redis://a/1", {"LOCATION": "valkey://a/1", "BACKEND": "a.ValkeyCache"}, True),
        ("unix:///run/r.sock?db=1", {"LOCATION": "unix:///run/r.sock?db=1"}, True),
        ("redis+cluster://a,b", {"LOCATION": "redis://b"}, True),
        (
            "redis+sentinel://s/Main/1",
            {"LOCATION": "redis://Main/1", "OPTIONS": {"SENTINELS": 1}},
            True,
        ),
        ("redis://store/0", {"LOCATION": "redis://store/1"}, False),
        ("redis://store/0", {"LOCATION": "redis://store:6380/0"}, False),
        ("redis://store/0", {"LOCATION": "redis://other/0"}, False),
        ("redis://store/0", {"LOCATION": "redis://store:port/0"}, False),
        ("unix:///run/r.sock", {"LOCATION": "unix:///run/r.sock?db=1"}, False),
        ("redis://localhost", {"LOCATION": "redis-like", "BACKEND": "a.LocMemCache"}, False),
    ],
)
def test_a_cache_may_not_share_the_jobs_database(check, settings, jobs, cache, shared):
    settings.CACHES = {"pages": {"BACKEND": DJANGOS} | cache}
    messages = check(URL=jobs)
    assert ids(messages) == ["E002"] * shared
    assert all("'pages'" in str(error) and "secret" not in str(error) for error in messages)


def test_eager_needs_no_redis_but_is_not_for_production(check, settings):
    settings.CACHES = {"default": {"BACKEND": DJANGOS, "LOCATION": "redis://store"}}
    assert ids(check(URL="redis://store", EAGER=True)) == ["W002"]


def test_a_worker_refuses_a_shared_cache_unless_that_is_silenced(project):
    config = f"CACHES = {{'default': {{'BACKEND': {DJANGOS!r}, 'LOCATION': REDIS_TASKS['URL']}}}}"
    app = project("", "django", config=config)
    assert "redis_tasks.E002" in app.manage("check", check=False).output
    worker = app.worker(wait=False)
    assert worker.wait() == 1
    [line] = worker.output.splitlines()
    assert "cache.clear()" in line
    app.write("lenient.py", "from config import *\nSILENCED_SYSTEM_CHECKS = ['redis_tasks.E002']")
    app.burst("--settings", "lenient")


@pytest.mark.parametrize(
    ("order", "said"),
    [
        ("['channels', *INSTALLED_APPS]", "is the command of channels"),
        ("[*INSTALLED_APPS, 'channels']", "hides the command of channels"),
    ],
)
def test_a_second_runworker_is_noticed_and_has_a_way_around(project, order, said):
    files = {"channels/__init__.py": "", "channels/management/commands/runworker.py": ""}
    config = f"INSTALLED_APPS = {order}\nCHANNEL_LAYERS = {{'default': {{}}}}"
    app = project("", "django", files=files, config=config)
    output = app.manage("check").output
    assert said in output and "tasks worker" in output
    app.run("work.delay('a')")
    app.verb("worker", "--burst")
    assert app.ledger.keys("end") == ["a"]
