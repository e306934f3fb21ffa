"""What a committer leaves in the outbox, a worker sends: once."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.db import transaction

from django_integration.adapter import app as django_app
from django_integration.db.outbox_database import DjangoDatabase
from redis_tasks.outbox.relay import relay_service
from tests.support.outbox import age, leave_behind, note, relay_once, rows, sent, sql
from tests.support.sources import program
from tests.support.waiting import wait_until


@pytest.mark.parametrize("alias", ["default", "other"])
def test_only_old_rows_are_relayed(database, django_redis, alias):
    leave_behind(note.prepare("old"), alias=alias)
    sql(age(), alias)
    leave_behind(note.prepare("new"), alias=alias)
    relay_once(alias)
    assert (sent(django_redis), rows(alias)) == (["old"], 1)


def test_relays_that_race_send_each_job_once_and_in_order(database, django_redis):
    leave_behind(*map(note.prepare, range(1200)))
    sql(age())
    with ThreadPoolExecutor() as threads:
        list(threads.map(relay_once, ["default"] * 4))
    assert (sent(django_redis), rows()) == (list(range(1200)), 0)


def test_a_job_is_not_sent_again_if_its_row_outlives_the_send(database, django_redis):
    def lose_the_database(execute, statement, *rest):
        if "DELETE" in statement:
            raise database.Database.OperationalError("the server has gone")
        return execute(statement, *rest)

    with database.execute_wrapper(lose_the_database), transaction.atomic():
        note.delay("a")
    assert (sent(django_redis), rows()) == (["a"], 1)
    django_redis.client.delete("{rt:default}:ready")  # it has run
    sql(age())
    relay_once()
    assert (sent(django_redis), rows()) == ([], 0)


def test_a_sent_jobs_marker_lapses_within_an_hour(database, django_redis):
    with transaction.atomic():
        job = note.delay("a")
    lapses = django_redis.client.zscore("{rt:default}:once", job.id) / 1e6
    assert time.time() < lapses <= time.time() + 3600


def test_rows_wait_while_redis_is_down(database, django_redis, caplog):
    django_redis.stop()
    with transaction.atomic():
        note.delay("a")
    assert "stay in the outbox" in caplog.text
    sql(age())
    relay_once()
    assert "will keep trying" in caplog.text
    django_redis.start()
    relay_once()
    assert (sent(django_redis), rows()) == (["a"], 0)


def test_a_countdown_runs_from_the_send(database, django_redis):
    leave_behind(note.using(countdown=30).prepare("due"), note.using(countdown=100).prepare("not"))
    sql(age(60))
    relay_once()
    scheduled = django_redis.client.zrange("{rt:default}:scheduled", 0, -1, withscores=True)
    overdue, later = [due / 1e6 - time.time() for _, due in scheduled]
    assert overdue <= 0 < later <= 40


def test_a_broken_queue_holds_up_no_other(database, django_redis):
    leave_behind(note.using(queue="broken").prepare("a"))
    leave_behind(note.prepare("b"))
    sql(age())
    django_redis.client.set("{rt:broken}:ready", "a string")
    relay_once()
    assert (sent(django_redis), rows()) == (["b"], 1)
    django_redis.client.delete("{rt:broken}:ready")
    relay_once()
    assert (sent(django_redis, "broken"), rows()) == (["a"], 0)


def test_a_replicas_rows_are_left_to_its_primary(postgres, use_database, django_redis):
    entry = postgres.create_database()
    use_database(entry)
    read_only = {"options": "-c default_transaction_read_only=on"}
    use_database(entry | {"OPTIONS": read_only}, "other", migrate=False)
    leave_behind(note.prepare("a"))
    sql(age())
    relay_once("other")
    assert (sent(django_redis), rows()) == ([], 1)


def test_an_idle_round_is_one_query_and_keeps_no_session(postgres, use_database, settings, caplog):
    entry = postgres.create_database()
    use_database(entry).close()
    settings.DEBUG = True
    relay = relay_service(DjangoDatabase("default"), django_app.broker)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(relay.run_once).result()
        with caplog.at_level(logging.DEBUG, "django.db.backends"):
            began = time.monotonic()
            thread.submit(relay.run_once).result()
    assert relay.due >= began + 5
    assert [record.sql.split()[0] for record in caplog.records] == ["SELECT"]
    sessions = "SELECT pid FROM pg_stat_activity WHERE datname = %s"
    wait_until(lambda: not postgres.query(sessions, [entry["NAME"]]), "no session")


def test_a_database_that_was_never_migrated_is_left_alone(database_entry, use_database, caplog):
    use_database(database_entry, migrate=False)
    relay_once()
    assert not caplog.records
    assert not Path(database_entry["NAME"]).exists()


def test_a_project_without_a_database_works(project):
    app = project("", "django", config="DATABASES = {}")
    app.run("work.delay('a')")
    worker = app.burst()
    assert app.ledger.keys("end") == ["a"]
    assert "outbox" not in worker.output


def test_the_job_runs_once_whatever_fails_just_after_the_commit(
    project, database_entry, redis_server
):
    source = """
        from django.db import connection, transaction
        from django_integration.models import OutboxJob

        def commit_then(key, fault):
            with transaction.atomic():
                transaction.on_commit(fault)
                work.delay(key)
    """
    app = project(source, "django", config=f"DATABASES = {{'default': {database_entry!r}}}")
    app.run("import django.core.management as commands; commands.call_command('migrate')")
    doomed = app.shell()
    doomed.begin("commit_then('web died', lambda: os.kill(os.getpid(), signal.SIGKILL))")
    assert doomed.process.wait() < 0
    redis_server.stop()
    app.run("commit_then('redis down', lambda: None)")
    redis_server.start()
    assert sent(redis_server) == []

    app.run(f"connection.cursor().execute({age()!r})")
    workers = app.workers(2)
    app.ledger.wait_for("end", count=2)
    wait_until(lambda: not app.run("OutboxJob.objects.exists()"))
    assert [worker.stop() for worker in workers] == [0, 0]
    assert sorted(app.ledger.keys("start")) == ["redis down", "web died"]
    assert sent(redis_server) == []


def test_a_worker_lets_its_relays_round_end_before_it_exits(project):
    """A driver that is inside OpenSSL while the process tears that down crashes it."""
    source = program(__file__, "slow_relay")
    app = project(source, "django")
    app.migrate()
    worker = app.worker()
    app.ledger.wait_for("connecting")
    assert (worker.stop(), app.ledger.count("connected")) == (0, 1)


def test_rows_of_alternating_queues_are_relayed_in_few_round_trips(database, django_redis):
    for number in range(40):
        leave_behind(note.using(queue="ab"[number % 2]).prepare(number))
    sql(age())
    django_redis.client.config_resetstat()
    relay_once()
    assert django_redis.client.info("commandstats")["cmdstat_evalsha"]["calls"] < 10
    assert (sent(django_redis, "b"), rows()) == (list(range(1, 40, 2)), 0)


def test_large_arguments_pass_through_the_outbox_whole(database, django_redis):
    committed, stored = "é" * 20_000, '"' * 20_000
    django_redis.stop()
    with transaction.atomic():
        note.delay(committed)
    note.delay(stored)
    django_redis.start()
    sql(age())
    relay_once()
    assert (sent(django_redis), rows()) == ([committed, stored], 0)
