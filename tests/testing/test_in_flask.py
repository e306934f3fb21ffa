"""Under Flask's test client, with an app made anew for each test."""

import pytest
from flask import Flask, current_app, g
from flask_sqlalchemy import SQLAlchemy

from flask_integration import RedisTasks, task

db = SQLAlchemy()


class Reader(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    greeting = db.Column(db.String)


@task
def greet(reader_id: int):
    assert "request_only" not in g
    db.session.get_one(Reader, reader_id).greeting = f"Hello from {current_app.name}"
    db.session.commit()


def create_app(name, **settings):
    app = Flask(name)
    app.config.update(TESTING=True, SQLALCHEMY_DATABASE_URI="sqlite://", REDIS_TASKS=settings)
    db.init_app(app)
    RedisTasks(app)
    with app.app_context():
        db.create_all()

    @app.post("/<ending>")
    def subscribe(ending):
        g.request_only = True
        db.session.add(reader := Reader())
        db.session.flush()
        greet.delay(reader.id)
        db.session.commit() if ending == "commit" else db.session.rollback()
        return ""

    return app


@pytest.fixture
def make_app():
    def make(name="news", **settings):
        made.append(create_app(name, **settings))
        return made[-1]

    made = []
    yield make
    for app in made:
        with app.app_context():
            db.engine.dispose()


def greetings(app):
    with app.app_context():
        return list(db.session.scalars(db.select(Reader.greeting)))


def test_a_views_job_is_caught_and_runs_in_the_apps_context(task_queue, make_app):
    app = make_app()
    app.test_client().post("/rollback")
    app.test_client().post("/commit")
    assert [job.args for job in task_queue.jobs] == [{"reader_id": 1}]
    assert greetings(app) == [None]
    task_queue.drain()
    assert greetings(app) == ["Hello from news"]


def test_under_eager_it_runs_after_the_commit(make_app):
    app = make_app(EAGER=True)
    app.test_client().post("/rollback")
    app.test_client().post("/commit")
    assert greetings(app) == ["Hello from news"]


def test_apps_with_their_own_prefixes_run_their_own_jobs(task_queue, make_app):
    apps = [make_app(name, PREFIX=name) for name in ("one", "two")]
    for app in apps:
        app.test_client().post("/commit")
    task_queue.drain()
    assert [greetings(app) for app in apps] == [["Hello from one"], ["Hello from two"]]
