"""With Flask-SQLAlchemy, a job waits for the commit if the session has anything to commit."""

import asyncio
from contextlib import suppress

import pytest
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import event, select, text, update
from sqlalchemy.exc import IntegrityError

from flask_integration import RedisTasks
from redis_tasks import BrokerUnavailable, enqueue_many
from redis_tasks.app.application import activate, current_app
from tests.support.outbox import note, sent
from tests.support.sources import program

db = SQLAlchemy()


class User(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    name = db.Column(db.String, default="")


@pytest.fixture
def app(redis_server):
    previous = current_app()
    app = Flask(__name__)
    app.config.update(SQLALCHEMY_DATABASE_URI="sqlite://", REDIS_TASKS={"URL": redis_server.url})
    RedisTasks(app)
    db.init_app(app)
    with app.app_context():
        db.create_all()
        db.session.add(User(id=1))
        db.session.commit()
    with app.app_context():
        yield app
        db.session.remove()
        db.engine.dispose()
    activate(previous)


pytestmark = pytest.mark.usefixtures("app")

WRITES = {
    "added": lambda: db.session.add(User()),
    "flushed": lambda: (db.session.add(User()), db.session.flush()),
    "changed": lambda: setattr(db.session.get(User, 1), "name", "new"),
    "deleted": lambda: db.session.delete(db.session.get(User, 1)),
    "bulk": lambda: db.session.execute(update(User).values(name="new")),
    "text": lambda: db.session.execute(text("/* select */ DELETE FROM user")),
    "with": lambda: db.session.execute(text("WITH n AS (SELECT 1) UPDATE user SET name = 'x'")),
    "connection": lambda: db.session.connection().exec_driver_sql("DELETE FROM user"),
}
READS = {
    "nothing": lambda: None,
    "query": lambda: db.session.scalars(select(User)).all(),
    "text": lambda: db.session.execute(text("-- update\n  select 1")),
    "with": lambda: db.session.execute(text("WITH n AS (SELECT 1) SELECT * FROM n")),
    "same value": lambda: setattr(db.session.get(User, 1), "name", ""),
    "committed": lambda: (db.session.add(User()), db.session.commit(), db.session.get(User, 1)),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_after_a_write_jobs_follow_the_transaction(redis_server, caplog, write):
    write()
    note.delay("undone")
    db.session.rollback()
    write()
    note.delay("a")
    enqueue_many(note.prepare(key) for key in "bc")
    assert sent(redis_server) == []
    db.session.commit()
    db.session.commit()
    assert sent(redis_server) == ["a", "b", "c"]
    assert not caplog.records


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_with_nothing_to_commit_a_job_is_sent_at_once(redis_server, read):
    read()
    note.delay("a")
    assert sent(redis_server) == ["a"]


def test_a_savepoint_takes_only_its_own_jobs_with_it(redis_server):
    db.session.add(User())
    note.delay("before")
    with suppress(IntegrityError), db.session.begin_nested():
        with db.session.begin_nested():
            note.delay("released, then undone")
        db.session.add(User(id=1))
    with db.session.begin_nested():
        note.delay("released")
    assert sent(redis_server) == []
    db.session.begin_nested()
    note.delay("left open")
    db.session.commit()
    assert sent(redis_server) == ["before", "released", "left open"]


def test_a_commit_that_fails_sends_nothing(redis_server):
    db.session.add(User(id=1))
    note.delay("undone")
    with pytest.raises(IntegrityError):
        db.session.commit()
    db.session.rollback()
    db.session.commit()
    assert sent(redis_server) == []


def test_a_job_that_reports_a_failed_commit_is_sent_at_once(redis_server):
    db.session.add(User(id=1))
    with suppress(IntegrityError):
        db.session.commit()
    note.delay("report")
    assert sent(redis_server) == ["report"]


@pytest.mark.parametrize("moment", ["before_flush", "after_flush", "before_commit", "after_commit"])
def test_the_apps_own_listeners_may_send(redis_server, moment):
    event.listen(db.session(), moment, lambda *_: note.delay(moment))
    db.session.add(User())
    db.session.flush()
    assert sent(redis_server) == []
    db.session.commit()
    assert sent(redis_server) == [moment]


def test_on_commit_overrides_the_guess(redis_server):
    note.using(on_commit=True).delay("later")
    db.session.add(User())
    note.using(on_commit=False).delay("now")
    assert sent(redis_server) == ["now"]
    db.session.commit()
    assert sent(redis_server) == ["now", "later"]


def test_a_job_dropped_at_teardown_is_logged(app, redis_server, caplog):
    with app.app_context():
        db.session.add(User())
        note.delay("secret")
    assert sent(redis_server) == []
    [record] = caplog.records
    assert record.levelname == "WARNING"
    assert note.name in record.message and "secret" not in record.message


def test_a_send_that_fails_after_the_commit_says_so(redis_server):
    redis_server.stop()
    db.session.add(User(id=2))
    note.delay("lost")
    with pytest.raises(BrokerUnavailable, match=rf"committed.*{note.name}"):
        db.session.commit()
    db.session.rollback()
    redis_server.start()
    db.session.get(User, 2).name = "still usable"
    note.delay("next")
    db.session.commit()
    assert sent(redis_server) == ["next"]


def test_adelay_sees_the_views_session(app, redis_server):
    @app.post("/<outcome>")
    async def view(outcome):
        db.session.add(User())
        await note.adelay(outcome)
        await asyncio.sleep(0)
        before = sent(redis_server)
        getattr(db.session, outcome)()
        return before

    client = app.test_client()
    assert [client.post(path).json for path in ("/rollback", "/commit")] == [[], []]
    assert sent(redis_server) == ["commit"]


def test_each_app_sends_with_its_own_config(app, redis_server):
    second = Flask("second")
    second.config["REDIS_TASKS"] = {"URL": redis_server.url, "TASK_DEFAULTS": {"queue": "second"}}
    RedisTasks(second)
    note.delay("a")
    with second.app_context():
        note.delay("b")
    assert (sent(redis_server), sent(redis_server, "second")) == (["a"], ["b"])


def test_a_job_that_fails_in_a_flush_spares_the_next(project):
    files = {
        "app.py": """
            from flask import Flask
            from flask_integration import RedisTasks

            def create_app():
                app = Flask(__name__)
                app.config.from_object("config")
                RedisTasks(app)
                from shop.tasks import db
                db.init_app(app)
                return app
        """
    }
    source = program(__file__, "failing_flush")
    config = "SQLALCHEMY_DATABASE_URI = 'sqlite:///db.sqlite3'"
    app = project(source, "flask", files=files, config=config)
    app.run("db.create_all(); [write.delay(id) for id in (1, 1, 2)]")
    app.burst("-t", "1")
    assert app.ledger.keys("end") == ["counted 0", "wrote 1", "counted 1", "counted 1", "wrote 2"]
