"""On PostgreSQL each job sees a fresh connection, though it may have an earlier job's session."""

import pytest

from tests.support.outbox import PSYCOPG2
from tests.support.sources import combine, program
from tests.support.waiting import wait_until

SOURCE = program(__file__, "sessions")

RESET = [
    """one("SET statement_timeout = '9s'; SET search_path = pg_catalog")""",
    """one("SET TIME ZONE 'Asia/Tokyo'; SET lock_timeout = 0")""",
    """one("SET ROLE pg_monitor")""",
    """one("SELECT set_config('work_mem', '9MB', false)")""",
    """one("SET default_transaction_read_only = on")""",
    """one("SET SESSION AUTHORIZATION pg_monitor")""",
    """one("CREATE TEMPORARY TABLE scratch (n int)")""",
    """one("SELECT pg_advisory_lock(42)")""",
    """one("PREPARE later AS SELECT 1")""",
    """one("DECLARE rest CURSOR WITH HOLD FOR SELECT 1")""",
]
CLOSED = [
    """one("SET shop.tenant = 'acme'")""",
    """one("SELECT set_config('shop.tenant', 'acme', false)")""",
    """one("LISTEN news")""",
    """one("BEGIN")""",
    """transaction.atomic().__enter__(), one("SELECT 1")""",
    """transaction.set_autocommit(False), one("SELECT 1")""",
    """setattr(connection.connection, "isolation_level", 3)""",
    """connection.chunked_cursor().execute("SELECT 1")""",
    """connection.close()""",
]


@pytest.fixture
def shop(project, postgres):
    def create(source="", config="", **database):
        entry = postgres.create_database() | database
        config = f"DATABASES = {{'default': {entry!r}}}\n{config}"
        app = project(combine(SOURCE, source), "django", config=config, OUTBOX=False)
        query = "SELECT pid FROM pg_stat_activity WHERE datname = %s"
        app.sessions = lambda: {pid for (pid,) in postgres.query(query, [entry["NAME"]])}
        app.database = entry["NAME"]
        return app

    return create


def sessions_seen(app):
    return [event.data["session"] for event in app.ledger.events("saw")]


@pytest.mark.parametrize("config", ["", PSYCOPG2], ids=["psycopg", "psycopg2"])
def test_nothing_that_a_job_leaves_reaches_the_next(shop, config):
    app = shop(config=config, TIME_ZONE="Europe/Paris")
    mischief = [*RESET, *CLOSED, "None"]
    app.run(f"enqueue_many(look.prepare(*pair) for pair in enumerate({mischief!r}))")
    app.burst("-t", "1")
    fresh, *later = [event.data["state"] for event in app.ledger.events("saw")]
    assert (fresh["lock timeout"], fresh["zone"]) == ("7s", "Europe/Paris")
    assert dict(zip(mischief, later, strict=False)) == dict.fromkeys(mischief[:-1], fresh)
    assert len(set(sessions_seen(app)[: len(RESET) + 1])) < len(RESET) / 2
    assert len(set(sessions_seen(app)[len(RESET) :])) == len(CLOSED) + 1


def test_an_assumed_role_and_an_isolation_level_hold_for_every_job(shop):
    app = shop(OPTIONS={"assume_role": "pg_monitor", "isolation_level": 4})
    app.run("""[look.delay(n, 'one("RESET ROLE")') for n in range(3)]""")
    app.burst("-t", "1")
    states = [event.data["state"] for event in app.ledger.events("saw")]
    assert states == states[:1] * 3
    assert states[0]["role"] == "pg_monitor"
    assert "SERIALIZABLE" in states[0]["driver"]


@pytest.mark.parametrize("config", ["", PSYCOPG2], ids=["psycopg", "psycopg2"])
@pytest.mark.parametrize("origin", ["options", "assume_role", "receiver", "database"])
def test_a_reused_session_has_the_role_and_path_of_a_new_one(shop, postgres, config, origin):
    options = {
        "options": {"options": "-c role=pg_monitor -c search_path=shop"},
        "assume_role": {"assume_role": "pg_monitor", "options": "-c search_path=shop"},
    }
    receiver = """
    def log_in(**kwargs):
        one("SET ROLE pg_monitor; SET search_path = shop")

    connection_created.connect(log_in)
    """
    app = shop(receiver if origin == "receiver" else "", config, OPTIONS=options.get(origin, {}))
    if origin == "database":
        for setting in ("role = pg_monitor", "search_path = shop"):
            postgres.query(f"ALTER DATABASE {app.database} SET {setting}")
    leave = """one("SET ROLE NONE; SET search_path = public")"""
    app.run(f"enqueue_many(look.prepare(n, {leave!r}) for n in range(6))")
    app.burst("-t", "1")
    states = [event.data["state"] for event in app.ledger.events("saw")]
    assert states == states[:1] * 6
    assert (states[0]["role"], "search_pathshop" in states[0]["settings"]) == ("pg_monitor", True)
    assert len(set(sessions_seen(app))) < 4


@pytest.mark.parametrize("name", ["look", "alook"])
def test_a_busy_worker_reuses_sessions_and_an_idle_one_has_none(shop, name):
    app = shop()
    app.run(f"enqueue_many({name}.prepare(n) for n in range(40))")
    app.worker("-t", "2", "--coroutines", "2")
    app.ledger.wait_for("saw", count=40)
    assert len(set(sessions_seen(app))) < 10
    wait_until(lambda: not app.sessions(), "the sessions to be closed")


@pytest.mark.parametrize(
    "database",
    [{}, {"CONN_MAX_AGE": 600}, {"OPTIONS": {"pool": True}, "CONN_HEALTH_CHECKS": True}],
    ids=["default", "persistent", "pool"],
)
def test_a_session_ended_between_two_jobs_fails_neither(shop, postgres, database):
    app = shop(**database)
    app.worker("-t", "1")
    for count, name in enumerate(["look", "look", "alook", "alook"], 1):
        app.run(f"{name}.delay({count})")
        ended = app.ledger.wait_for("saw", count=count)[-1].data["session"]
        postgres.query("SELECT pg_terminate_backend(%s, 30000)", [ended])


def test_conn_max_age_keeps_the_session_as_it_is(shop):
    app = shop(CONN_MAX_AGE=600)
    app.run("""look.delay(1, "one('SET ROLE pg_monitor')"); look.delay(2)""")
    app.worker("-t", "1")
    _, second = app.ledger.wait_for("saw", count=2)
    assert second.data["state"]["role"] == "pg_monitor"
    assert app.sessions() == set(sessions_seen(app)) == {second.data["session"]}


def test_processes_share_no_pooled_session(shop):
    source = """
    one("SELECT 1")  # at start-up, in the supervisor too
    """
    app = shop(source, OPTIONS={"pool": {"min_size": 1, "max_size": 2, "timeout": 20}})
    app.worker("-p", "4", "-t", "2")
    app.run(
        '[look.delay(n, \'ledger.record("start"), ledger.pass_gate("go")\') for n in range(24)]'
    )
    app.ledger.wait_for("start", count=8)
    app.ledger.open_gate("go")
    pairs = {(e.pid, e.data["session"]) for e in app.ledger.wait_for("saw", count=24)}
    assert len({pid for pid, _ in pairs}) == 4
    assert len(pairs) == len({session for _, session in pairs}) == 8


@pytest.mark.parametrize("loop", ["never", "after the query", "before the query"])
@pytest.mark.parametrize(
    "database",
    [{"CONN_MAX_AGE": 600}, {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1, "timeout": 5}}}],
    ids=["persistent", "pool"],
)
def test_a_thread_that_ends_after_a_failure_leaks_no_connection(shop, database, loop):
    source = f"""
    kept = []  # so that no garbage collection closes them

    @task
    def fail():
        if {loop == "before the query"}:
            os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"  # as Playwright's users are told to
            asyncio._set_running_loop(asyncio.new_event_loop())
        ledger.record("saw", session=one("SELECT pg_backend_pid()"))
        kept.append(connection.connection)
        if {loop == "after the query"}:
            asyncio._set_running_loop(asyncio.new_event_loop())
        raise ZeroDivisionError
    """
    app = shop(source, **database)
    worker = app.worker("-p", "1", "-t", "2")
    app.run("[fail.delay() for _ in range(4)]")
    app.wait_for_counts(dead=4)
    assert (app.ledger.count("saw"), "SynchronousOnly" in worker.output) == (4, False)
    pooled = set(sessions_seen(app)[:1]) if "OPTIONS" in database else set()
    wait_until(lambda: app.sessions() == pooled, "the sessions to be closed")


def test_a_session_that_was_used_through_to_thread_is_reset_too(project, postgres):
    source = """
    @task(result_ttl=60)
    async def ask(statement: str):
        return await asyncio.to_thread(one, statement)
    """
    config = f"DATABASES = {{'default': {postgres.create_database()!r}}}"
    app = project(combine(SOURCE, source), "django", config=config)
    app.worker()
    app.run("ask.delay('SET application_name = earlier').result(30)")
    assert app.run("ask.delay('SHOW application_name').result(30)") != "earlier"
