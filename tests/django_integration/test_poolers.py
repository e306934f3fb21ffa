"""Behind PgBouncer a session is shared with other clients, so we never change it."""

import pytest
from django.db import transaction

from tests.support.outbox import PSYCOPG2, age, leave_behind, note, relay_once, rows, sent, sql

ROLE = "SET ROLE pg_monitor"
ROLE_AND_PATH = f"{ROLE}; SET search_path = shop"
STATE = "SELECT pg_backend_pid(), current_user::text, current_setting('search_path')"
SETTINGS = "SELECT current_user::text, array_agg(name || setting ORDER BY name) FROM pg_settings"

SOURCE = f"""
    from django.db import connection

    @task
    def look():
        with connection.cursor() as cursor:
            cursor.execute({STATE!r})
            ledger.record("saw", list(cursor.fetchone()))
"""


@pytest.fixture
def run_jobs(project):
    """`run_jobs(pooler)` returns the state that each of three jobs saw."""

    def run(pooler, config=""):
        config = f"DATABASES = {{'default': {pooler.entry!r}}}\n{config}"
        app = project(SOURCE, "django", config=config)
        app.run("[look.delay() for _ in range(3)]")
        app.burst("-t", "1")
        return [tuple(state) for state in app.ledger.keys("saw")]

    return run


@pytest.mark.parametrize("config", ["", PSYCOPG2], ids=["psycopg", "psycopg2"])
@pytest.mark.parametrize("mode", ["transaction", "statement", "session"])
def test_jobs_and_other_clients_keep_the_poolers_role_and_path(
    postgres, pgbouncer, run_jobs, mode, config
):
    entry = postgres.create_database()
    pooler = pgbouncer(entry, mode, pool_size=1, connect_query=ROLE_AND_PATH)
    [before] = pooler.query(STATE)
    assert before[1:] == ("pg_monitor", "shop")
    assert [*run_jobs(pooler, config), *pooler.query(STATE)] == [before] * 4


@pytest.mark.parametrize(
    "settings",
    [{"connect_query": ROLE}, {"connect_query": ROLE_AND_PATH, "client_encoding": "UTF8"}],
    ids=["role", "path"],
)
def test_a_pooler_that_tells_the_real_pid_is_still_a_pooler(
    postgres, pgbouncer, run_jobs, settings
):
    pooler = pgbouncer(postgres.create_database(), pool_size=1, **settings)
    [before] = pooler.query(STATE)
    lucky = f"import psycopg; psycopg.ConnectionInfo.backend_pid = {before[0]}"
    assert [*run_jobs(pooler, lucky), *pooler.query(STATE)] == [before] * 4


def test_the_outbox_and_its_relay_leave_a_shared_session_as_it_was(
    postgres, pgbouncer, use_database, django_redis
):
    set_up = "SET synchronous_commit = local; SET lock_timeout = 7000"
    pooler = pgbouncer(postgres.create_database(), pool_size=1, connect_query=set_up)
    use_database(pooler.entry)
    before = pooler.query(SETTINGS)
    with transaction.atomic():
        note.delay("sent")
    leave_behind(note.prepare("relayed"))
    sql(age())
    relay_once()
    assert (sent(django_redis), rows()) == (["sent", "relayed"], 0)
    assert pooler.query(SETTINGS) == before


def test_the_relay_needs_no_transaction(postgres, pgbouncer, use_database, django_redis):
    entry = postgres.create_database()
    use_database(entry)
    use_database(pgbouncer(entry, "statement").entry, "other", migrate=False)
    leave_behind(note.prepare("a"))
    sql(age())
    relay_once("other")
    assert (sent(django_redis), rows()) == (["a"], 0)
