"""A job follows whichever session or connection has the open transaction."""

import asyncio
import gc
from contextlib import contextmanager, suppress

import flask_sqlalchemy
import flask_sqlalchemy_lite
import pytest
from sqlalchemy import Connection, event, insert, select, text
from sqlalchemy.ext.asyncio import (
    AsyncSession,
    async_scoped_session,
    async_sessionmaker,
    create_async_engine,
)
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from flask_integration.db.statements import Effect, effect_of
from redis_tasks import ConfigurationError, chain, task
from redis_tasks.testing import capture
from tests.support.outbox import note, sent
from tests.support.sqlalchemy import ASYNC_DRIVERS, Order, count

WRITE = insert(Order).values(name="new")


class Failure(Exception):
    pass


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/shop.db"


@pytest.fixture
def engine(engine_for, url):
    engine = engine_for(url)
    # Without these two, Python's driver would begin no transaction before a savepoint.
    event.listen(engine, "checkout", lambda raw, *_: setattr(raw, "isolation_level", None))
    event.listen(engine, "begin", lambda each: each.connection.cursor().execute("BEGIN"))
    return engine


@pytest.fixture
def app(flask_app):
    return flask_app()


def with_extension(app, url, lite=False):
    app.config.update(SQLALCHEMY_DATABASE_URI=url, SQLALCHEMY_ENGINES={"default": url})
    return (flask_sqlalchemy_lite if lite else flask_sqlalchemy).SQLAlchemy(app)


@pytest.fixture(params=["flask-sqlalchemy", "lite", "session", "scoped", "connection"])
def request_with(request, app, engine, url):
    """`with request_with() as db:` is an app context, with one of the ways to reach a database."""
    if request.param in ("flask-sqlalchemy", "lite"):
        extension = with_extension(app, url, lite=request.param == "lite")

    @contextmanager
    def context():
        with app.app_context():
            if request.param == "session":
                with Session(engine) as session:
                    yield session
            elif request.param == "scoped":
                try:
                    yield (scoped := scoped_session(sessionmaker(engine)))
                finally:
                    scoped.remove()
            elif request.param == "connection":
                with engine.connect() as connection:
                    yield connection
            else:
                yield extension.session

    return context


@pytest.mark.parametrize("options", [{}, {"on_commit": True}])
def test_a_job_follows_a_write(request_with, redis_server, caplog, options):
    with request_with() as db:
        db.execute(WRITE)
        note.using(**options).delay("undone")
        db.rollback()
        db.execute(WRITE)
        note.using(**options).delay("kept")
        assert sent(redis_server) == []
        db.commit()
        assert sent(redis_server) == ["kept"]
        db.execute(select(Order))
        note.delay("after a read")
        assert sent(redis_server) == ["kept", "after a read"]
    assert not caplog.records


def test_an_explicit_begin_counts_before_any_write(request_with, redis_server):
    with request_with() as db:
        with suppress(Failure), db.begin():
            note.delay("undone")
            db.execute(WRITE)
            raise Failure
        with db.begin():
            note.delay("kept")
            assert sent(redis_server) == []
        assert sent(redis_server) == ["kept"]


def test_a_savepoint_takes_only_its_own_jobs_with_it(request_with, redis_server):
    with request_with() as db:
        db.execute(WRITE)
        note.delay("before")
        with suppress(Failure), db.begin_nested():
            with db.begin_nested():
                note.delay("undone")
            raise Failure
        with db.begin_nested():
            note.delay("released")
        db.commit()
    assert sent(redis_server) == ["before", "released"]


def test_a_job_follows_what_the_drivers_own_cursor_may_have_written(request_with, redis_server):
    with request_with() as db:
        for key, end in [("undone", db.rollback), ("kept", db.commit)]:
            connection = db if isinstance(db, Connection) else db.connection()
            connection.execute(select(Order))
            connection.connection.cursor().execute("INSERT INTO orders (name) VALUES ('raw')")
            note.delay(key)
            assert sent(redis_server) == []
            end()
    assert sent(redis_server) == ["kept"]


def test_a_nested_app_context_follows_the_outer_ones_changes(app, request_with, redis_server):
    with request_with() as db:
        for key, end in [("undone", db.rollback), ("kept", db.commit)]:
            db.execute(WRITE)
            with app.app_context():
                note.delay(key)
            assert sent(redis_server) == []
            end()
    assert sent(redis_server) == ["kept"]


def test_a_transaction_that_an_earlier_request_has_leaked_holds_no_job(app, engine, redis_server):
    with Session(engine) as leaked:
        with app.app_context():
            leaked.execute(WRITE)
        with app.app_context():
            note.delay("a")
        assert sent(redis_server) == ["a"]


def test_an_async_scoped_session_must_be_called(app):
    scoped = async_scoped_session(async_sessionmaker(), asyncio.current_task)
    with app.app_context(), pytest.raises(ConfigurationError, match="Call it"):
        asyncio.run(note.using(session=scoped).adelay("a"))


def read_in_a_savepoint(db):
    db.begin_nested()
    db.execute(select(Order))


def undo_a_write(db):
    with suppress(Failure), db.begin_nested():
        db.execute(WRITE)
        raise Failure


HARMLESS = {
    "pragma": lambda db: db.execute(text("PRAGMA table_info(orders)")),
    "savepoint": read_in_a_savepoint,
    "undone write": undo_a_write,
    "begin": lambda db: db.begin(),
}


@pytest.mark.parametrize("prepare", HARMLESS.values(), ids=HARMLESS)
def test_with_no_commit_and_nothing_to_lose_the_job_runs(
    request_with, redis_server, caplog, prepare
):
    with request_with() as db:
        prepare(db)
        note.delay("a")
        assert sent(redis_server) == []
    assert (sent(redis_server), caplog.records) == (["a"], [])


def test_discarded_writes_drop_the_job_with_a_warning(request_with, redis_server, caplog):
    with request_with() as db:
        db.execute(WRITE)
        note.delay("a")
    with request_with() as db:
        note.using(on_commit=True).delay("b")
        db.execute(WRITE)
    assert sent(redis_server) == []
    assert ["closed without one" in record.message for record in caplog.records] == [True, True]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_on_commit_waits_for_a_transaction_that_has_yet_to_begin(
    request_with, redis_server, ending
):
    with request_with() as db:
        note.using(on_commit=True).delay("a")
        db.begin()
        db.execute(WRITE)
        assert sent(redis_server) == []
        getattr(db, ending)()
        assert sent(redis_server) == ["a"] * (ending == "commit")
    assert sent(redis_server) == ["a"] * (ending == "commit")


def test_on_commit_after_the_last_commit_runs_unless_an_error_follows(request_with, redis_server):
    with request_with() as db:
        db.execute(WRITE)
        db.commit()
        note.using(on_commit=True).delay("kept")
    with suppress(Failure), request_with():
        note.using(on_commit=True).delay("undone")
        raise Failure
    assert sent(redis_server) == ["kept"]


@pytest.mark.parametrize("ending", ["commit", "rollback", "close"])
def test_a_named_session_is_followed_even_while_idle(request_with, redis_server, ending):
    with request_with() as db:
        note.using(session=db).delay("a")
        assert sent(redis_server) == []
        getattr(db, ending)()
    assert sent(redis_server) == ["a"] * (ending != "rollback")


def test_a_view_that_raises_drops_the_job_and_a_command_that_exits_sends_it(app, url, redis_server):
    with_extension(app, url)

    @app.get("/")
    def view():
        note.using(on_commit=True).delay("view")
        raise Failure

    @app.cli.command()
    def command():
        note.using(on_commit=True).delay("command")

    assert app.test_client().get("/").status_code == 500
    assert app.test_cli_runner().invoke(args="command").exit_code == 0
    assert sent(redis_server) == ["command"]


def test_a_send_from_an_except_block_is_no_error(app, engine, redis_server):
    with app.app_context():
        try:
            raise Failure
        except Failure:
            with Session(engine) as session:
                session.execute(text("PRAGMA table_info(orders)"))
                note.delay("report")
    assert sent(redis_server) == ["report"]


def test_a_row_lock_counts(app, new_database, engine_for, redis_server):
    engine = engine_for(new_database())
    with app.app_context(), Session(engine) as session:
        session.execute(select(Order).with_for_update())
        note.delay("undone")
        session.rollback()
    assert sent(redis_server) == []


def test_a_session_in_a_connections_transaction_follows_the_connection(app, engine, redis_server):
    for key in ("undone", "kept"):
        with app.app_context(), suppress(Failure), engine.begin() as connection:
            with Session(connection) as session:
                session.add(Order())
                note.delay(key)
                session.commit()
            assert sent(redis_server) == []
            if key == "undone":
                raise Failure
    assert sent(redis_server) == ["kept"]


def test_two_transactions_are_both_awaited_unless_one_is_named(
    app, engine, engine_for, tmp_path, redis_server, caplog
):
    other = engine_for(f"sqlite:///{tmp_path}/other.db")
    with app.app_context(), Session(engine) as first, Session(other) as second:
        for ending in (second.commit, second.rollback):
            first.execute(WRITE)
            second.execute(WRITE)
            note.delay(f"both, {ending.__name__}")
            note.using(session=first).delay(f"first, {ending.__name__}")
            first.commit()
            ending()
    assert sent(redis_server) == ["first, commit", "both, commit", "first, rollback"]
    assert "using(session=...)" in caplog.text


def test_db_session_leads_if_it_has_written(app, engine, url, engine_for, tmp_path, redis_server):
    db, other = with_extension(app, url), engine_for(f"sqlite:///{tmp_path}/other.db")
    with app.app_context(), Session(other) as audit:
        db.session.add(Order())
        audit.execute(WRITE)
        note.delay("a")
        audit.rollback()
        db.session.commit()
    assert sent(redis_server) == ["a"]


def test_a_session_that_an_earlier_request_left_open_is_ignored(app, engine, redis_server):
    with Session(engine) as leaked:
        with app.app_context():
            leaked.execute(WRITE)
        with app.app_context():
            note.delay("a")
        note.delay("b")
        assert sent(redis_server) == ["a", "b"]


def test_a_session_that_is_never_closed_loses_no_job(app, engine, redis_server):
    with app.app_context():
        (forgotten := Session(engine)).execute(text("PRAGMA table_info(orders)"))
        note.delay("at teardown")
    assert sent(redis_server) == ["at teardown"]
    forgotten.close()
    note.using(session=Session(engine)).delay("when collected")
    gc.collect()
    assert sent(redis_server) == ["at teardown", "when collected"]


def test_autocommit_needs_no_commit(app, engine_for, url, redis_server):
    engine = engine_for(url, isolation_level="AUTOCOMMIT")
    with app.app_context(), Session(engine) as session, engine.connect() as connection:
        session.execute(WRITE)
        connection.execute(WRITE)
        note.delay("a")
        assert sent(redis_server) == ["a"]


def test_outside_an_app_context_on_commit_still_follows(app, engine, redis_server):
    with Session(engine) as session:
        session.execute(WRITE)
        note.using(on_commit=True).delay("undone")
        session.rollback()
    assert sent(redis_server) == []


def test_on_commit_is_an_option_of_tasks_and_defaults(flask_app, engine, redis_server):
    @task(on_commit=False)
    def urgent(key: str):
        pass

    with flask_app(TASK_DEFAULTS={"on_commit": "true"}).app_context():
        note.delay("at the end")
        urgent.delay("now")
    assert sent(redis_server) == ["now", "at the end"]


def test_options_that_cant_be_honoured_are_refused(connect, app, engine, redis_server):
    with pytest.raises(ConfigurationError, match="expected an SQLAlchemy session"):
        note.using(session="default")
    with pytest.raises(ConfigurationError, match="got Engine"):
        note.using(session=engine).delay("a")
    with pytest.raises(ConfigurationError, match="must agree"):
        chain(note.using(session=Session(engine)).prepare("a"), note.prepare("b")).delay()
    connect(redis_server.url)
    for options in ({"on_commit": True}, {"session": Session(engine)}):
        with pytest.raises(ConfigurationError, match="can't be honoured"):
            note.using(**options).delay("a")


@pytest.fixture
def run_async(app, new_database, engine_for):
    """`run_async(view)` awaits `view(engine)` in an app context, and returns a plain engine."""
    plain = engine_for(new_database())
    if plain.dialect.name not in ASYNC_DRIVERS:
        pytest.skip("no async driver for this database is installed")

    async def main(view):
        engine = create_async_engine(plain.url.set(drivername=ASYNC_DRIVERS[plain.dialect.name]))
        try:
            await view(engine)
        finally:
            await engine.dispose()

    def run(view):
        with app.app_context():
            asyncio.run(main(view))
        return plain

    return run


def test_async_sessions_and_connections_are_followed(run_async, redis_server):
    async def view(engine):
        async with AsyncSession(engine) as session:
            for ending in (session.rollback, session.commit):
                await session.execute(WRITE)
                await note.adelay(ending.__name__)
                note.using(session=session).delay(f"named {ending.__name__}")
                assert sent(redis_server) == []
                await ending()
        with suppress(Failure):
            async with engine.begin() as connection:
                await note.adelay("undone")
                raise Failure
        async with engine.begin() as connection:
            await note.using(session=connection).adelay("connection")
            await connection.execute(WRITE)

    assert count(run_async(view)) == 0
    assert sent(redis_server) == ["commit", "named commit", "connection"]


def test_each_coroutine_follows_its_own_session(run_async, redis_server):
    async def view(engine):
        all_open = asyncio.Barrier(3)

        async def send(ending):
            async with AsyncSession(engine) as session:
                if ending != "close":
                    session.add(Order())
                await all_open.wait()
                await note.adelay(ending)
                await all_open.wait()
                await getattr(session, ending)()

        await asyncio.gather(*map(send, ("rollback", "commit", "close")))

    run_async(view)
    assert sent(redis_server) == ["close", "commit"]


@pytest.fixture
def isolated(app, engine):
    """The usual fixture of a test suite: an outer transaction, which it rolls back."""
    with app.app_context(), engine.connect() as connection, connection.begin() as outer:
        yield Session(connection, join_transaction_mode="create_savepoint")
        outer.rollback()


def test_a_transaction_that_a_fixture_has_begun_is_ignored(isolated):
    with capture() as queue:
        note.delay("at once")
        isolated.add(Order())
        note.delay("at the session's commit")
        assert len(queue.jobs) == 1
        isolated.commit()
        assert len(queue.jobs) == 2


@pytest.mark.parametrize(
    ("statement", "effect"),
    [
        ("SELECT 1 FROM t WHERE name = 'for update'", Effect.READS),
        ("(select 1) union (select 2)", Effect.READS),
        ("SELECT 1 FROM t FOR NO KEY\nUPDATE SKIP LOCKED", Effect.LOCKS),
        ("WITH n AS (SELECT 1 FROM t FOR UPDATE) SELECT * FROM n", Effect.LOCKS),
        ("select pg_advisory_xact_lock(1)", Effect.LOCKS),
        ("WITH gone AS (DELETE FROM t RETURNING *) SELECT 1", Effect.WRITES),
        ("SELECT * INTO TEMP copy FROM t", Effect.WRITES),
        ("SELECT max(id) INTO @id FROM t", Effect.READS),
        ("CALL refresh()", Effect.WRITES),
        ("SET LOCAL statement_timeout = 5", Effect.UNKNOWN),
    ],
)
def test_statements_are_told_apart(statement, effect):
    assert effect_of(statement) is effect
