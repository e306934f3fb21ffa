"""`REDIS_TASKS`, as people write it and as it comes out of environment variables."""

from datetime import timedelta

import pytest
from flask import Flask

from django_integration.adapter import app as django
from flask_integration import RedisTasks
from redis_tasks import ConfigurationError, configure
from redis_tasks.config.settings import read_settings


def test_the_defaults(monkeypatch):
    monkeypatch.delenv("REDIS_TASKS_URL")
    settings = read_settings({})
    assert (str(settings.url), settings.url.options["db"]) == ("localhost:6379", 0)
    assert (settings.prefix, settings.send_timeout, settings.lease) == ("rt", 5, 10)
    assert (settings.max_payload, settings.dead_ttl, settings.wait_replicas) == (2**23, None, 0)
    assert (settings.allow_eviction, settings.eager, settings.outbox) == (False, False, True)


@pytest.mark.parametrize("given", [{}, {"URL": None}, {"URL": ""}])
def test_the_environment_gives_the_url_that_the_settings_do_not(monkeypatch, given):
    monkeypatch.setenv("REDIS_TASKS_URL", " redis://cache:7000\n")
    assert str(read_settings(given).url) == "cache:7000"
    assert str(read_settings({"URL": "redis://own"}).url) == "own:6379"


def test_the_variables_name_works_as_a_django_setting(settings):
    settings.REDIS_TASKS = {}
    settings.REDIS_TASKS_URL = "redis://cache:7000"
    assert str(django.settings.url) == "cache:7000"
    settings.REDIS_TASKS = {"URL": "redis://own"}
    assert str(django.settings.url) == "own:6379"


def test_the_variables_name_works_in_flasks_config():
    app = Flask(__name__)
    app.config["REDIS_TASKS_URL"] = "redis://cache:7000"
    RedisTasks(app)
    assert str(app.extensions["redis_tasks"].settings.url) == "cache:7000"


def test_a_wrong_url_in_the_environment_is_blamed_on_the_environment(monkeypatch):
    monkeypatch.setenv("REDIS_TASKS_URL", "cache:7000")
    with pytest.raises(ConfigurationError, match=r"^REDIS_TASKS_URL: the URL must begin with"):
        read_settings({})


@pytest.mark.parametrize("url", ["redis+sentinel://a/main", "redis+cluster://a"])
def test_sends_wait_for_a_replica_where_there_is_failover(url):
    assert read_settings({"URL": url}).wait_replicas == 1
    assert read_settings({"URL": url, "WAIT_REPLICAS": "0"}).wait_replicas == 0


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("LEASE", " 30 ", 30),
        ("lease", timedelta(minutes=1), 60),
        ("Send_Timeout ", "0.5", 0.5),
        ("PREFIX", " shop ", "shop"),
        ("MAX_PAYLOAD", "1_000_000", 10**6),
        ("MAX_PAYLOAD", 1e6, 10**6),
        ("DEAD_TTL", "None", None),
        ("DEAD_TTL", "", None),
        ("EAGER", "False", False),
        ("EAGER", "0", False),
        ("EAGER", " Yes", True),
        ("EAGER", 1, True),
        ("OUTBOX", "off", False),
        ("IMPORTS", "shop.jobs", ("shop.jobs",)),
        ("IMPORTS", "shop.jobs, crm.jobs,", ("shop.jobs", "crm.jobs")),
        ("IMPORTS", ["a", "a "], ("a",)),
        ("TASK_DEFAULTS", {"RETRIES": "3"}, {"retries": 3}),
    ],
)
def test_a_value_works_as_it_is_typed(key, typed, meant):
    assert getattr(read_settings({key: typed}), key.strip().lower()) == meant


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"LEASES": 5}, "unknown key 'LEASES'. Did you mean LEASE?"),
        ({"BROKER_URL": "redis://"}, "Did you mean URL?"),
        ({"ALWAYS_EAGER": True}, "Did you mean EAGER?"),
        ({"URL": "redis://", "url": "redis://"}, "url is given twice"),
        ({"LEASE": "30s"}, "LEASE: expected seconds"),
        ({"LEASE": "1,5"}, "LEASE: expected seconds"),
        ({"LEASE": 0}, "LEASE: expected at least 1"),
        ({"SEND_TIMEOUT": 601}, "SEND_TIMEOUT: expected at most 600"),
        ({"LEASE": True}, "LEASE: expected seconds"),
        ({"LEASE": float("nan")}, "LEASE: expected seconds"),
        ({"DEAD_TTL": -1}, "DEAD_TTL: expected at least"),
        ({"MAX_PAYLOAD": "8MB"}, "MAX_PAYLOAD: expected a whole number"),
        ({"MAX_PAYLOAD": 8}, "MAX_PAYLOAD: expected 256 to"),
        ({"MAX_PAYLOAD": "9" * 400}, "MAX_PAYLOAD: expected 256 to"),
        ({"WAIT_REPLICAS": "1.000"}, "WAIT_REPLICAS: expected a whole number"),
        ({"EAGER": "maybe"}, "EAGER: expected True or False"),
        ({"PREFIX": "{shop}"}, "PREFIX: expected up to 64 letters"),
        ({"MIDDLEWARE": [object]}, "MIDDLEWARE: expected some text"),
        ({"TASK_DEFAULTS": {"max_retries": 1}}, "Did you mean retries?"),
        ({"TASK_DEFAULTS": {"name": "all"}}, "unknown key 'name'"),
        ({"SCHEDULE": {"nightly": {"task": "a"}}}, 'nightly: expected "task", and either'),
        ("redis://:hunter2@cache", "expected a dict with string keys, got str"),
    ],
)
def test_a_mistake_is_named(given, said):
    with pytest.raises(ConfigurationError, match=r"^REDIS_TASKS: ") as caught:
        read_settings(given)
    assert said in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_configure_fails_at_once():
    with pytest.raises(ConfigurationError, match="Did you mean url"):
        configure(uri="redis://")
