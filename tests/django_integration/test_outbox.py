"""In Django, a job runs if its transaction commits, and doesn't if it rolls back."""

import asyncio
import sqlite3
from contextlib import closing, suppress

import pytest
from asgiref.sync import async_to_sync
from django.db import DatabaseError, transaction
from django.db.transaction import TransactionManagementError
from django.test import TestCase
from django.test.utils import CaptureQueriesContext

from django_integration.adapter import app as django_app
from redis_tasks import ConfigurationError, InvalidArguments, enqueue_many
from tests.support.outbox import age, note, relay_once, rows, sent, sql


class Failure(Exception):
    pass


def test_jobs_wait_for_the_commit_and_keep_their_order(database, django_redis):
    with transaction.atomic():
        job = note.delay("a")
        enqueue_many(note.prepare(key) for key in "bc")
        assert (sent(django_redis), rows()) == ([], 3)
    assert (sent(django_redis), rows()) == (["a", "b", "c"], 0)
    assert job.id.encode() in django_redis.client.lindex("{rt:default}:ready", -1)


def test_a_rollback_sends_nothing_then_or_with_the_next_commit(database, django_redis):
    with suppress(Failure), transaction.atomic():
        note.delay("undone")
        raise Failure
    with transaction.atomic():
        note.delay("kept")
    assert (sent(django_redis), rows()) == (["kept"], 0)


def test_a_savepoint_takes_only_its_own_jobs_with_it(database, django_redis):
    with transaction.atomic():
        for key in ("first", "second"):
            with suppress(Failure), transaction.atomic():
                with transaction.atomic():
                    note.delay("released, then undone")
                raise Failure
            with transaction.atomic():
                note.delay(key)
        savepoint = database.savepoint()
        note.delay("undone by hand")
        transaction.savepoint_rollback(savepoint)
        assert sent(django_redis) == []
    assert (sent(django_redis), rows()) == (["first", "second"], 0)


def test_a_commit_that_postgresql_turns_into_a_rollback(postgres, use_database, django_redis):
    use_database(postgres.create_database())
    with transaction.atomic():
        note.delay("undone")
        with suppress(DatabaseError):
            sql("SELECT 1 / 0")
    assert (sent(django_redis), rows()) == ([], 0)


def test_a_job_follows_the_alias_that_has_a_transaction(database, django_redis):
    with transaction.atomic(using="other"):
        note.delay("a")
        assert (sent(django_redis), rows(), rows("other")) == ([], 0, 1)
    assert (sent(django_redis), rows("other")) == (["a"], 0)


def test_among_several_transactions_default_leads_unless_told(database, django_redis):
    with suppress(Failure), transaction.atomic():
        with transaction.atomic(using="other"):
            note.delay("default")
            note.using(database="other").delay("other")
        note.using(database="other").delay("none is open")
        raise Failure
    assert sent(django_redis) == ["other", "none is open"]


def test_an_unknown_alias_is_refused(django_redis):
    with pytest.raises(ConfigurationError, match=r"'replica'.*default, other"):
        note.using(database="replica").delay("a")


def test_on_commit_false_sends_now(database, django_redis):
    with suppress(Failure), transaction.atomic():
        note.using(on_commit=False).delay("a")
        raise Failure
    assert sent(django_redis) == ["a"]


def test_bad_arguments_fail_at_the_call_and_spare_the_transaction(database, django_redis):
    with transaction.atomic():
        with pytest.raises(InvalidArguments):
            note.delay(1.5)
        note.delay("a")
    assert sent(django_redis) == ["a"]


def test_outside_a_transaction_no_database_is_touched(database, django_redis):
    database.close()
    note.delay("a")
    assert (sent(django_redis), database.connection) == (["a"], None)


def test_a_large_send_takes_few_statements(database, django_redis):
    keys = [*range(1200), "%s ' \\ é" * 100_000]
    with CaptureQueriesContext(database) as queries, transaction.atomic():
        enqueue_many(map(note.prepare, keys))
    assert len(queries) < 15
    assert (sent(django_redis), rows()) == (keys, 0)


@pytest.mark.parametrize("run", [async_to_sync, lambda view: lambda: asyncio.run(view())])
def test_adelay_sees_its_callers_transaction(database, django_redis, run):
    async def view():
        await note.adelay("a")

    with suppress(Failure), transaction.atomic():
        run(view)()
        raise Failure
    with transaction.atomic():
        run(view)()
        assert sent(django_redis) == []
    assert (sent(django_redis), rows()) == (["a"], 0)


def test_with_autocommit_off_a_job_follows_the_apps_own_commit(database, django_redis):
    transaction.set_autocommit(False)
    note.delay("undone")
    transaction.rollback()
    note.delay("kept")
    assert sent(django_redis) == []
    transaction.commit()
    transaction.set_autocommit(True)
    assert (sent(django_redis), rows()) == (["kept"], 0)


def test_an_earlier_hook_that_raises_loses_no_job(database, django_redis):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        note.delay("a")
    sql(age())
    relay_once()
    assert (sent(django_redis), rows()) == (["a"], 0)


def test_a_missing_migration_is_named(database_entry, use_database, django_redis):
    use_database(database_entry, migrate=False)
    with pytest.raises(ConfigurationError, match=r"manage\.py migrate"), transaction.atomic():
        note.delay("a")
    note.delay("outside")
    assert sent(django_redis) == ["outside"]


@pytest.mark.parametrize("outbox", [True, False])
def test_a_job_is_uncommitted_until_its_savepoint_or_transaction_ends(
    database, django_redis, settings, outbox
):
    settings.REDIS_TASKS = {"URL": django_redis.url, "OUTBOX": outbox}
    with transaction.atomic():
        kept = note.delay("kept")
        with suppress(Failure), transaction.atomic():
            undone = note.delay("undone")
            raise Failure
        assert [bool(django_app.transactions.pending(job.id)) for job in (kept, undone)] == [
            True,
            False,
        ]
    assert not django_app.transactions.pending(kept.id)


def test_only_the_outboxs_own_delete_skips_the_flush(postgres, use_database, django_redis):
    use_database(postgres.create_database())
    with transaction.atomic():
        with TestCase.captureOnCommitCallbacks(execute=True):
            note.delay("a")
        assert sql("SHOW synchronous_commit") == [("on",)]
    with transaction.atomic():
        note.delay("b")
    assert (sent(django_redis), sql("SHOW synchronous_commit")) == (["a", "b"], [("on",)])


def test_without_the_outbox_jobs_still_follow_the_commit(
    sqlite, use_database, django_redis, settings
):
    use_database(sqlite("db"), migrate=False)
    settings.REDIS_TASKS = {"URL": django_redis.url, "OUTBOX": False}
    with transaction.atomic():
        with suppress(Failure), transaction.atomic():
            note.delay("undone")
            raise Failure
        note.delay("kept")
        assert sent(django_redis) == []
    assert sent(django_redis) == ["kept"]
    transaction.set_autocommit(False)
    with pytest.raises(TransactionManagementError, match="only the outbox"):
        note.delay("manual")


class OnlyDefault:
    def allow_migrate(self, alias, app_label, **hints):
        return alias == "default"


def test_a_router_may_keep_the_outbox_off_an_alias(
    sqlite, use_database, django_redis, settings, caplog
):
    use_database(sqlite("other"), "other", migrate=False)
    settings.DATABASE_ROUTERS = [OnlyDefault()]
    with transaction.atomic(using="other"):
        note.delay("a")
        assert sent(django_redis) == []
    assert sent(django_redis) == ["a"]
    assert "a router keeps the outbox off database 'other'" in caplog.text


def test_a_read_only_transaction_sends_after_its_commit(database, django_redis):
    for key in ("undone", "kept"):
        with suppress(Failure), transaction.atomic():
            sql(
                "PRAGMA query_only = 1"
                if database.vendor == "sqlite"
                else "SET TRANSACTION READ ONLY"
            )
            note.delay(key)
            assert (sent(django_redis), rows()) == ([], 0)
            if key == "undone":
                raise Failure
    assert sent(django_redis) == ["kept"]


def test_on_sqlite_a_transaction_that_has_read_sends_while_another_writes(
    sqlite, use_database, django_redis
):
    use_database(entry := sqlite("db"))
    with closing(sqlite3.connect(entry["NAME"], isolation_level=None)) as writer:
        with transaction.atomic():
            rows()
            writer.execute("BEGIN IMMEDIATE")
            note.delay("a")
            assert sent(django_redis) == []
        assert sent(django_redis) == ["a"]


def test_a_data_migration_may_send_before_the_table_exists(project, database_entry):
    migration = """
        from django.db import migrations
        from shop.tasks import work

        class Migration(migrations.Migration):
            operations = [migrations.RunPython(lambda apps, editor: work.delay("a"))]
    """
    files = {f"billing/{name}": "" for name in ("__init__.py", "migrations/__init__.py")}
    files["billing/migrations/0001_initial.py"] = migration
    config = f"DATABASES = {{'default': {database_entry!r}}}; INSTALLED_APPS += ['billing']"
    app = project("", "django", config=config, files=files)
    output = app.manage("migrate").stdout
    assert output.index("Applying billing") < output.index("Applying django_integration")
    app.burst()
    assert app.ledger.keys("end") == ["a"]
