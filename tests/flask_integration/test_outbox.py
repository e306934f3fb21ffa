"""With SQLAlchemy, a committed job survives a crash of its sender and an outage of Redis."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flask_sqlalchemy_lite
import pytest
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import event, insert, select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, sessionmaker

from redis_tasks import BrokerUnavailable, ConfigurationError, enqueue_many
from redis_tasks.outbox import relay
from redis_tasks.protocol.outbox import TABLE
from tests.support.outbox import age, note, sent
from tests.support.sources import program
from tests.support.sqlalchemy import ASYNC_DRIVERS, Base, Order, count, relay_all, url_for_entry
from tests.support.waiting import wait_until

WRITE = insert(Order).values(name="new")


@pytest.fixture
def with_db(flask_app):
    """`with_db(url, binds, **settings)` returns an app and its Flask-SQLAlchemy."""

    def create(url, binds=(), engine_options=(), **settings):
        app = flask_app(**settings)
        app.config.update(SQLALCHEMY_DATABASE_URI=url, SQLALCHEMY_BINDS=dict(binds))
        return app, SQLAlchemy(app, engine_options=dict(engine_options))

    return create


def test_create_all_makes_the_table_unless_the_outbox_is_off(with_db, new_database):
    for outbox, expected in (("no", None), (True, 0)):
        app, db = with_db(new_database(), OUTBOX=outbox)
        with app.app_context():
            db.create_all()
            assert count(db.engine) == expected


def test_create_all_makes_the_table_for_lite_too(flask_app, new_database):
    app = flask_app()
    app.config["SQLALCHEMY_ENGINES"] = {"default": new_database()}
    db = flask_sqlalchemy_lite.SQLAlchemy(app)
    with app.app_context():
        Base.metadata.create_all(db.engine)
        assert count(db.engine) == 0


def test_a_missing_table_is_created_and_the_job_outlives_an_outage(
    with_db, new_database, engine_for, redis_server
):
    engine = engine_for(url := new_database())
    app, db = with_db(url)
    redis_server.stop()
    keys = ["first", *range(600), "%s ? ' \\ é" * 300_000]
    with app.app_context():
        db.session.add(Order())
        enqueue_many(map(note.prepare, keys))
        db.session.commit()
    assert (count(engine, "orders"), count(engine)) == (1, len(keys))
    redis_server.start()
    relay_all(engine)
    assert (sent(redis_server), count(engine)) == (keys, 0)


def test_senders_may_race_to_create_the_table(with_db, new_database, engine_for, redis_server):
    engine = engine_for(url := new_database())
    app, db = with_db(url)

    def send(key):
        with app.app_context():
            db.session.add(Order())
            note.delay(key)
            db.session.commit()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(send, range(6)))
    assert (sorted(sent(redis_server)), count(engine)) == (list(range(6)), 0)


def test_a_table_that_cant_be_created_fails_the_commit_with_its_ddl(
    with_db, postgres, engine_for, redis_server
):
    entry = postgres.create_database()
    owner = engine_for(url_for_entry(entry))
    with owner.begin() as connection:
        connection.execute(text(f"CREATE ROLE {entry['NAME']} LOGIN IN ROLE pg_write_all_data"))
        connection.execute(text(f"GRANT pg_read_all_data TO {entry['NAME']}"))
    app, db = with_db(url_for_entry(entry | {"USER": entry["NAME"]}))

    def send():
        db.session.add(Order())
        note.delay("a")
        db.session.commit()

    with app.app_context(), pytest.raises(ConfigurationError, match="permission denied") as raised:
        send()
    assert (count(owner, "orders"), sent(redis_server)) == (0, [])
    with owner.begin() as connection:
        connection.execute(text(str(raised.value).partition("or run: ")[2]))
    with app.app_context():
        send()
    assert (count(owner, "orders"), sent(redis_server)) == (1, ["a"])


def test_a_commit_that_the_database_refuses_leaves_no_job(
    flask_app, postgres, engine_for, redis_server
):
    engine = engine_for(url_for_entry(postgres.create_database()))
    with engine.begin() as connection:
        connection.execute(text("ALTER TABLE orders ADD UNIQUE (name) INITIALLY DEFERRED"))
    with flask_app().app_context():
        for begin in (engine.begin, sessionmaker(engine).begin):
            with pytest.raises(IntegrityError), begin() as db:
                db.execute(WRITE)
                db.execute(WRITE)
                note.delay("undone")
        note.delay("afterwards")
    assert (sent(redis_server), count(engine)) == (["afterwards"], 0)


def test_the_row_goes_to_the_bind_that_has_written(with_db, tmp_path, engine_for, redis_server):
    main, other = (engine_for(f"sqlite:///{tmp_path}/{name}.db") for name in ("main", "other"))
    app, db = with_db(main.url, {"other": other.url})
    redis_server.stop()
    with app.app_context():
        db.session.execute(select(Order))
        db.session.execute(WRITE, bind_arguments={"bind": db.engines["other"]})
        note.delay("a")
        db.session.commit()
    assert (count(main), count(other)) == (None, 1)


def test_a_read_only_transaction_sends_its_job(flask_app, new_database, engine_for, redis_server):
    engine = engine_for(new_database())
    with flask_app().app_context(), Session(engine) as session:
        session.execute(WRITE)
        note.delay("this creates the table")
        session.commit()
        with session.begin():
            is_sqlite = engine.dialect.name == "sqlite"
            session.execute(
                text("PRAGMA query_only = 1" if is_sqlite else "SET TRANSACTION READ ONLY")
            )
            note.delay("a")
    assert sent(redis_server)[1:] == ["a"]


def test_a_send_outside_a_transaction_touches_no_database(with_db, new_database, redis_server):
    app, db = with_db(new_database())
    with app.app_context():
        event.listen(db.engine, "do_connect", lambda *_: pytest.fail("it has connected"))
        note.delay("a")
    assert sent(redis_server) == ["a"]


def test_during_an_outage_a_send_needs_no_connection_of_the_apps_pool(
    with_db, new_database, engine_for, redis_server
):
    engine = engine_for(url := new_database())
    app, db = with_db(url, engine_options={"pool_size": 1, "max_overflow": 0, "pool_timeout": 1})
    redis_server.stop()
    with app.app_context():
        note.delay("with the pool free")
        db.session.execute(select(Order)).all()
        note.delay("with the pool taken")
        db.session.execute(WRITE)
        note.delay("in a transaction")
        db.session.commit()
        with pytest.raises(BrokerUnavailable):
            note.using(on_commit=False).delay("refused")
    redis_server.start()
    relay_all(engine)
    assert sent(redis_server) == ["with the pool free", "with the pool taken", "in a transaction"]


def test_an_async_engine_has_an_outbox_too(
    flask_app, new_database, engine_for, redis_server, monkeypatch
):
    plain = engine_for(new_database())
    if plain.dialect.name not in ASYNC_DRIVERS:
        pytest.skip("no async driver for this database is installed")
    monkeypatch.setattr(relay, "INTERVAL", 0.05)

    async def view():
        engine = create_async_engine(plain.url.set(drivername=ASYNC_DRIVERS[plain.dialect.name]))
        async with AsyncSession(engine) as session, session.begin():
            session.add(Order())
            await note.adelay("inside")
        note.delay("outside")
        await engine.dispose()

    redis_server.stop()
    with flask_app().app_context():
        asyncio.run(view())
    assert count(plain) == 2
    redis_server.start()
    with plain.begin() as connection:
        connection.execute(text(age()))
    # No worker could know an engine that a view has made, so the sender relays.
    wait_until(lambda: count(plain) == 0)
    assert sent(redis_server) == ["inside", "outside"]


@pytest.mark.parametrize("kind", ["flask-sqlalchemy", "plain"])
def test_a_worker_sends_what_a_killed_sender_has_committed(
    project, new_database, engine_for, redis_server, kind
):
    engine = engine_for(url := new_database())
    files = {"app.py": program(__file__, "database_app")}
    config = f"SQLALCHEMY_DATABASE_URI = {url!r}; KIND = {kind!r}"
    app = project(program(__file__, "dying_sender"), "flask", files=files, config=config)
    doomed = app.shell()
    doomed.begin("commit_and_die('a')")
    assert doomed.process.wait() < 0
    assert (sent(redis_server), count(engine, "orders")) == ([], 1)
    with engine.begin() as connection:
        connection.execute(text(age(60)))
    report = app.verb("doctor", check=False)
    assert report.returncode == 1 and "holds 1 job, the oldest for 6" in report.stdout
    app.burst()
    assert (app.ledger.keys("start"), count(engine)) == (["a"], 0)


@pytest.mark.parametrize("order", ["migrated first", "created first", "created before the diff"])
def test_flask_migrate_neither_drops_the_table_nor_creates_it_twice(
    project, new_database, engine_for, order
):
    engine = engine_for(url := new_database(), tables=False)
    files = {"app.py": program(__file__, "database_app")}
    config = f"SQLALCHEMY_DATABASE_URI = {url!r}; KIND = 'flask-sqlalchemy'"
    app = project("", "flask", files=files, config=config)

    def flask_db(*arguments):
        process = app.start("migrate", [sys.executable, "-m", "flask", "db", *arguments])
        assert process.wait() == 0, process.output

    def create_by_sending():
        app.run("from app import db; db.session.execute(db.text('CREATE TABLE t (n int)'))")
        app.run("work.delay('a'); db.session.execute(db.text('DROP TABLE t')); db.session.commit()")
        assert count(engine) == 0

    flask_db("init")
    if order == "created before the diff":
        create_by_sending()
    flask_db("migrate")
    [script] = Path(app.directory, "migrations/versions").glob("*.py")
    assert (TABLE in script.read_text()) == (order != "created before the diff")
    if order == "created first":
        create_by_sending()
    flask_db("upgrade")
    assert count(engine) == 0
    app.write("config.py", f"{config}; REDIS_TASKS = {{'OUTBOX': {order == 'migrated first'}}}")
    flask_db("check")


def test_flask_migrate_gives_each_of_several_databases_the_table(project, new_database, engine_for):
    main, other = new_database(), new_database()
    config = f"SQLALCHEMY_DATABASE_URI = {main!r}; SQLALCHEMY_BINDS = {{'other': {other!r}}}"
    files = {"app.py": program(__file__, "database_app")}
    app = project("", "flask", files=files, config=f"{config}; KIND = 'flask-sqlalchemy'")
    for arguments in (["init", "--multidb"], ["migrate"], ["upgrade"]):
        process = app.start("migrate", [sys.executable, "-m", "flask", "db", *arguments])
        assert process.wait() == 0, process.output
    assert [count(engine_for(url, tables=False)) for url in (main, other)] == [0, 0]


@pytest.mark.parametrize("how", ["plain", "on_commit", "session"])
def test_a_send_from_after_commit_is_safe_when_it_returns(with_db, tmp_path, redis_server, how):
    app, db = with_db(f"sqlite:///{tmp_path}/shop.db")
    seen = []

    def send(session):
        options = {"plain": {}, "on_commit": {"on_commit": True}, "session": {"session": session}}
        note.using(**options[how]).delay("a")
        seen.extend(sent(redis_server))

    with app.app_context():
        Base.metadata.create_all(db.engine)
        event.listen(db.session(), "after_commit", send)
        db.session.add(Order())
        db.session.commit()
    assert seen == sent(redis_server) == ["a"]
