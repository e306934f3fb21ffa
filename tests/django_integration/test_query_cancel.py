"""A job that is interrupted in a query stops, with its query. Nothing else does."""

import os
import signal
from contextlib import closing

import psutil
import psycopg
import pytest

from tests.support.outbox import PSYCOPG2
from tests.support.sources import combine, program
from tests.support.waiting import wait_until

SLOW = {
    "postgresql": "SELECT pg_sleep(40)",
    "mysql": "SELECT BENCHMARK(1000000000, MD5('slow'))",
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n",
}

OLD_LIBPQ = "import psycopg; psycopg.capabilities.has_cancel_safe = lambda: False"

DJANGO = """
    from asgiref.sync import sync_to_async as in_thread
    from django.db import Error, connection
    from django.db.transaction import atomic

    def execute(sql):
        with connection.cursor() as cursor:
            cursor.execute(sql)

    def roll_back():
        pass
"""
FLASK = program(__file__, "flask_queries")
FLASK_APP = """
    from flask import Flask
    from flask_integration import RedisTasks
    from flask_sqlalchemy import SQLAlchemy

    def create_app():
        app = Flask(__name__)
        app.config.from_object("config")
        RedisTasks(app)
        SQLAlchemy(app)
        import shop.tasks
        return app
"""
TASKS = program(__file__, "queries")


@pytest.fixture
def shop(request, project, sqlite):
    """`shop("django psycopg pool")` is an app. Its `running()` lists the server's queries."""

    def create(stack):
        front_end, driver, *extras = stack.split()
        if driver == "sqlite":
            kind, entry, running = "sqlite", sqlite("db"), list
        else:
            kind = "postgresql" if "psycopg" in driver else "mysql"
            entry, running = on_a_server(request, kind, driver)
        app_entry = entry
        if "pgbouncer" in extras:
            app_entry = request.getfixturevalue("pgbouncer")(entry, pool_size=1).entry
        if "pool" in extras:
            app_entry = entry | {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1}}}
        if "persistent" in extras:
            app_entry = entry | {"CONN_MAX_AGE": 600}
        if front_end == "django":
            config = f"DATABASES = {{'default': {app_entry!r}}}\n"
            config += PSYCOPG2 if driver == "psycopg2" else ""
            config += OLD_LIBPQ if "old-libpq" in extras else ""
            app = project(combine(DJANGO, TASKS), "django", config=config, OUTBOX=False)
        else:
            config = f"SQLALCHEMY_DATABASE_URI = {url(kind, driver, app_entry)!r}"
            app = project(
                combine(FLASK, TASKS), "flask", config=config, files={"app.py": FLASK_APP}
            )
        app.entry, app.running, app.slow = entry, running, SLOW[kind]
        return app

    return create


def on_a_server(request, kind, driver):
    if kind == "postgresql":
        server = request.getfixturevalue("postgres")
        entry = server.create_database()
        sql = "SELECT query FROM pg_stat_activity WHERE datname = %s AND state = 'active'"
    else:
        server = request.getfixturevalue("mariadb")
        entry = server.create_database(driver)
        sql = "SELECT info FROM information_schema.processlist WHERE db = %s AND info IS NOT NULL"
    return entry, lambda: [query for (query,) in server.query(sql, [entry["NAME"]])]


def url(kind, driver, entry):
    if kind == "sqlite":
        return "sqlite:///{NAME}".format(**entry)
    driver = driver.replace("mysqlclient", "mysqldb")
    return "{}+{}://{USER}@{HOST}:{PORT}/{NAME}".format(kind, driver, **entry)


def start(app, *flags):
    """A worker whose one process has run a job, and so shows in the ledger."""
    worker = app.worker("-p", "1", *flags)
    app.run("query.delay('first', 'SELECT 1')")
    app.ledger.wait_for("end", "first")
    return worker


def assert_only_it_stopped(app):
    wait_until(lambda: not app.running(), "the query to end", timeout=10)
    app.run("query.delay('next', 'SELECT 1')")
    app.ledger.wait_for("end", "next")
    assert len({event.pid for event in app.ledger.events()}) == 1
    assert not app.ledger.count("swallowed")


def assert_timed_out(app):
    app.wait_for_counts(dead=1)
    errors = "[job.error.partition(':')[0] for job in redis_tasks.admin.jobs('dead')]"
    assert app.run(f"import redis_tasks.admin; {errors}") == ["JobTimeout"]
    assert_only_it_stopped(app)


@pytest.mark.parametrize(
    ("stack", "threads"),
    [
        ("django psycopg", 2),
        ("django psycopg old-libpq", 2),
        ("django psycopg persistent", 1),
        ("django psycopg pool", 2),
        ("django psycopg pool", 1),
        ("django psycopg pgbouncer", 2),
        ("django psycopg pgbouncer", 1),
        ("django psycopg2", 1),
        ("django psycopg2 pgbouncer", 2),
        ("django pymysql", 2),
        ("django pymysql persistent", 1),
        ("django mysqlclient", 2),
        ("django sqlite", 1),
        ("flask psycopg", 2),
        ("flask psycopg pgbouncer", 1),
        ("flask psycopg2", 2),
        ("flask pymysql", 1),
        ("flask mysqlclient", 2),
        ("flask sqlite", 2),
    ],
)
def test_a_timeout_cancels_the_query_and_spares_the_clean_up(shop, stack, threads):
    app = shop(stack)
    worker = start(app, "-t", str(threads))
    then = {SLOW["postgresql"]: "SELECT pg_sleep(0.7)", SLOW["mysql"]: "SELECT SLEEP(0.7)"}
    then = then.get(app.slow, "SELECT 1")
    app.run(f"tidy.using(timeout=0.5).delay('slow', {app.slow!r}, {then!r})")
    app.ledger.wait_for("tidied")
    assert_timed_out(app)
    assert "can't be cancelled" not in worker.output


@pytest.mark.parametrize(
    "stack",
    ["django psycopg", "django mysqlclient", "django sqlite", "flask psycopg2", "flask sqlite"],
)
def test_the_query_of_an_async_jobs_thread_is_cancelled(shop, stack):
    app = shop(stack)
    start(app)
    app.run(f"aquery.using(timeout=0.5).delay('slow', {app.slow!r}, 3)")
    assert_timed_out(app)


def test_an_async_jobs_thread_cant_go_on_with_short_queries(shop):
    app = shop("django psycopg")
    start(app)
    app.run("aquery.using(timeout=0.5).delay('slow', 'SELECT 1', 10**9)")
    assert_timed_out(app)


@pytest.mark.parametrize("stack", ["django psycopg", "django pymysql", "flask psycopg"])
def test_cancel_stops_the_query_though_the_clean_up_then_fails(shop, stack):
    app = shop(stack)
    worker = start(app)
    app.run(f"job = untidy.using(retries=1).delay('slow', {app.slow!r})")
    wait_until(lambda: app.slow in app.running(), "the query")
    app.run("job.cancel()")
    worker.wait_for_output("cancelled")
    assert_only_it_stopped(app)
    app.wait_for_counts(dead=0, scheduled=0, running=0)


@pytest.mark.parametrize("name", ["query", "aquery"])
@pytest.mark.parametrize("stack", ["django psycopg2", "flask psycopg"])
def test_the_end_of_the_grace_hands_the_job_back(shop, stack, name):
    app = shop(stack)
    worker = start(app, "--grace", "0.2")
    app.run(f"{name}.delay('slow', {app.slow!r})")
    wait_until(lambda: app.slow in app.running(), "the query")
    assert worker.stop() == 0
    assert (app.ledger.keys("abort"), "handed back" in worker.output) == (["slow"], True)
    wait_until(lambda: not app.running(), "the query to end", timeout=10)
    app.wait_for_counts(ready=1, dead=0)


@pytest.mark.parametrize("stack", ["django psycopg", "django mysqlclient"])
def test_a_wait_for_a_lock_ends(shop, request, stack):
    app = shop(stack)
    start(app)
    entry = app.entry
    if "psycopg" in stack:
        holder = psycopg.connect(url("postgresql", "", entry).replace("+", ""), autocommit=True)
    else:
        holder = request.getfixturevalue("mariadb").connect(entry["NAME"])
    with closing(holder):
        for sql in ("CREATE TABLE t (n int)", "INSERT INTO t VALUES (1)", "BEGIN", "DELETE FROM t"):
            holder.cursor().execute(sql)
        app.run("query.using(timeout=0.5).delay('slow', 'UPDATE t SET n = 2')")
        assert_timed_out(app)


@pytest.mark.parametrize("pool", ["pgbouncer", "pool"])
def test_a_wait_for_a_pools_session_ends_and_its_holder_goes_on(shop, pool):
    app = shop(f"django psycopg {pool}")
    start(app)
    app.run("query.delay('holder', 'SELECT pg_sleep(4)')")
    wait_until(lambda: "SELECT pg_sleep(4)" in app.running(), "the query")
    app.run("query.using(timeout=0.2).delay('slow', 'SELECT 1')")
    [ended] = app.ledger.wait_for("end", "holder")
    assert app.ledger.wait_for("abort", "slow")[0].time < ended.time
    assert_timed_out(app)


@pytest.mark.parametrize("stack", ["django psycopg", "django psycopg old-libpq", "django psycopg2"])
def test_a_silent_server_stops_only_the_job_that_waits_for_it(shop, postgres, stack):
    app = shop(stack)
    worker = start(app)
    app.run("query.using(timeout=2).delay('slow', 'SELECT pg_sleep(6)')")
    find = "SELECT pid FROM pg_stat_activity WHERE datname = %s AND query = 'SELECT pg_sleep(6)'"
    [(backend,)] = wait_until(lambda: postgres.query(find, [app.entry["NAME"]]), "the query")
    postmaster = psutil.Process(backend).ppid()  # it takes the requests to cancel
    os.kill(postmaster, signal.SIGSTOP)
    try:
        worker.wait_for_output("a query that can't be cancelled")
        app.ledger.wait_for("abort", "slow")
    finally:
        os.kill(postmaster, signal.SIGCONT)
    assert_timed_out(app)


@pytest.mark.parametrize(
    "stack", ["django psycopg", "django psycopg pool", "django mysqlclient", "flask psycopg2"]
)
def test_a_cancel_hits_no_other_jobs_query(shop, stack):
    """Queries end around the moment of their timeout, and others take their connections at once."""
    app = shop(stack)
    start(app, "-t", "3")
    sleep = "SELECT pg_sleep({})" if "psycopg" in stack else "SELECT SLEEP({})"
    app.run(f"""
        for n in range(20):
            query.using(timeout=0.05).delay("doomed", {sleep!r}.format(0.04 + n / 300))
            query.delay("healthy", {sleep!r}.format(0.05))
    """)
    app.wait_for_counts(ready=0, running=0)
    assert (app.ledger.count("end", "healthy"), app.ledger.count("abort", "healthy")) == (20, 0)
    assert app.ledger.count("abort", "doomed")
