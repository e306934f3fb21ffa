"""Django in pytest's own process, with real commits and a real Redis."""

import contextlib

import pytest
from django.db import connections

from django_integration.adapter import app as django_app
from django_integration.models import OutboxJob
from redis_tasks.app.application import activate
from tests.conftest import _skip_if_missing
from tests.support.pgbouncer import PgBouncer


@pytest.fixture
def django_redis(settings, redis_server):
    """The server that Django's integration now sends to."""
    settings.REDIS_TASKS = {"URL": redis_server.url}
    previous = activate(django_app)
    yield redis_server
    activate(previous)


@pytest.fixture
def use_database(django_db_blocker, monkeypatch):
    """`use_database(entry, alias)` puts another database behind an alias, for this test."""
    with django_db_blocker.unblock(), contextlib.ExitStack() as stack:

        def use(entry, alias="default", migrate=True):
            stack.callback(connections.__setitem__, alias, connections[alias])
            complete = connections.configure_settings({"default": dict(entry)})["default"]
            monkeypatch.setitem(connections.settings, alias, complete)
            database = connections[alias] = connections.create_connection(alias)
            stack.callback(database.close)
            if migrate:
                with database.schema_editor() as editor:
                    editor.create_model(OutboxJob)
            return database

        yield use


@pytest.fixture
def sqlite(tmp_path):
    """`sqlite(name)` is an entry for DATABASES."""
    return lambda name: {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / name)}


@pytest.fixture
def pgbouncer():
    """`pgbouncer(entry, mode, **settings)` returns a running `PgBouncer`."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, **settings):
            with _skip_if_missing():
                return stack.enter_context(PgBouncer(*arguments, **settings))

        yield start


@pytest.fixture(
    params=[
        "sqlite",
        pytest.param("postgresql", marks=pytest.mark.slow),
        pytest.param("mariadb", marks=pytest.mark.slow),
    ]
)
def database_entry(request, sqlite):
    """Runs the test once on each kind of database."""
    if request.param == "sqlite":
        return sqlite("default")
    if request.param == "mariadb":
        return request.getfixturevalue("mariadb").create_database("pymysql")
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def database(database_entry, use_database, sqlite):
    """The connection "default", migrated. So is "other", which is always SQLite."""
    use_database(sqlite("other"), "other")
    return use_database(database_entry)
