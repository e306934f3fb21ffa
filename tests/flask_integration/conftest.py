"""A Flask app in pytest's own process, with real commits and a real Redis."""

import contextlib
from itertools import count

import pytest
from flask import Flask
from sqlalchemy import create_engine

from flask_integration import RedisTasks
from redis_tasks.app.application import activate, current_app
from tests.support.sqlalchemy import Base, url_for_entry


@pytest.fixture(
    params=[
        "sqlite",
        pytest.param("postgresql", marks=pytest.mark.slow),
        pytest.param("mariadb", marks=pytest.mark.slow),
    ]
)
def new_database(request, tmp_path):
    """`new_database()` is the URL of an empty database. The test runs once on each kind."""

    numbers = count()

    def create():
        if request.param == "sqlite":
            return f"sqlite:///{tmp_path}/{next(numbers)}.db"
        server = request.getfixturevalue("mariadb" if request.param == "mariadb" else "postgres")
        return url_for_entry(server.create_database())

    return create


@pytest.fixture
def engine_for():
    """`engine_for(url)` is an engine whose database has the app's table, and no outbox."""
    with contextlib.ExitStack() as stack:

        def create(url, tables=True, **options):
            engine = create_engine(url, **options)
            stack.callback(engine.dispose)
            if tables:
                Base.metadata.create_all(engine)
            return engine

        yield create


@pytest.fixture
def flask_app(redis_server):
    """`flask_app(**settings)` is an app that sends to `redis_server`."""
    previous, apps = current_app(), []

    def create(**settings):
        apps.append(app := Flask(__name__))
        app.config["REDIS_TASKS"] = {"URL": redis_server.url, **settings}
        RedisTasks(app)
        return app

    yield create
    for app in apps:
        if db := app.extensions.get("sqlalchemy"):
            with app.app_context():
                for engine in db.engines.values():
                    engine.dispose()
        app.extensions["redis_tasks"].reset()
    activate(previous)
