"""In Django and Flask, an adopted app's sends follow transactions and use the outbox."""

import sys

import pytest

from tests.app.test_sentry import SET_UP, sentry
from tests.support.outbox import age
from tests.support.project import SnippetError
from tests.support.sources import combine, program

__all__ = ["sentry"]  # it is a fixture

TASKS = """
    from celery import shared_task

    @shared_task
    def note(key):
        ledger.record("note", key)
        return key

    @shared_task(bind=True)
    def retry_inside(self):
        ledger.record("try", self.request.retries)
        if not self.request.retries:
            with writing():
                raise self.retry(countdown=0)
"""
FLASK_WRITING = """
    from contextlib import contextmanager
    from app import db

    @contextmanager
    def writing():
        with db.session.begin():
            db.session.execute(db.text("CREATE TABLE IF NOT EXISTS t (n int)"))
            yield

    def execute(statement):
        db.session.execute(db.text(statement))
        db.session.commit()
"""
DJANGO_WRITING = """
    from django.db import connection
    from django.db.transaction import atomic as writing

    def execute(statement):
        connection.cursor().execute(statement)
"""


@pytest.fixture
def django_shop(project):
    def create(source="", config="", **options):
        files = {"shop/__init__.py": "from .celery import app as celery_app"}
        files["shop/celery.py"] = program(__file__, "django_celery")
        config = f"CELERY_WORKER_CONCURRENCY = 1\n{config}"
        source = combine(DJANGO_WRITING, TASKS, source)
        app = project(source, "django", files=files, config=config, **options)
        app.migrate()
        return app

    return create


@pytest.fixture(params=["django", "flask"])
def shop(request, project, django_shop, start_redis):
    backend = start_redis().url
    if request.param == "django":
        return django_shop(config=f"CELERY_RESULT_BACKEND = {backend!r}")
    conf = {"result_backend": backend, "worker_concurrency": 1}
    config = f"CELERY = {conf!r}; SQLALCHEMY_DATABASE_URI = 'sqlite:///db.sqlite3'"
    files = {"app.py": program(__file__, "flask_celery")}
    return project(combine(FLASK_WRITING, TASKS), "flask", files=files, config=config)


def test_sends_follow_the_transaction_and_outlive_an_outage(shop, redis_server):
    with pytest.raises(SnippetError, match="ZeroDivisionError"):
        shop.run("""
            with writing():
                note.delay("undone")
                note.apply_async(["now"], on_commit=False)
                1 / 0
        """)
    redis_server.stop()
    shop.run("with writing(): note.delay('committed')")
    shop.run("note.delay('outside'); None")
    with pytest.raises(SnippetError, match="OperationalError"):
        shop.run("note.apply_async(['refused'], on_commit=False)")
    redis_server.start()
    shop.run(f"execute({age()!r})")
    shop.burst()
    assert shop.ledger.keys("note") == ["now", "committed", "outside"]


def test_a_retry_survives_the_rollback_that_it_causes(shop):
    shop.run("retry_inside.delay(); None")
    shop.burst()
    assert shop.ledger.keys("try") == [0, 1]


def test_waiting_for_a_result_inside_the_transaction_sends_the_job_once(shop):
    worker = shop.worker()
    assert shop.run("with writing(): value = note.delay('a').get(30)\nvalue") == "a"
    shop.run("note.delay('last').get(30)")
    assert worker.stop() == 0
    assert shop.ledger.keys("note") == ["a", "last"]


def test_django_celery_results_and_carried_context_work(django_shop):
    source = """
        from django.utils import translation

        @shared_task
        def translate():
            return translation.gettext("Yes")
    """
    config = "INSTALLED_APPS += ['django_celery_results']; CELERY_RESULT_BACKEND = 'django-db'"
    app = django_shop(source, config, CARRY=["language"])
    app.run("""
        from celery import chord
        with translation.override("de"), writing():
            result = chord([translate.s(), translate.s()], note.s()).delay()
            note.delay_on_commit("on_commit")
    """)
    app.burst()
    assert app.run("result.get(30)") == ["Ja", "Ja"]
    assert app.ledger.count("note", "on_commit") == 1
    assert app.run("[s.name for s in redis_tasks.admin.schedules()]") == ["celery.backend_cleanup"]


def test_the_standalone_command_sets_django_up(django_shop):
    app = django_shop()
    app.run("note.delay('a'); None")
    command = [sys.executable, "-m", "redis_tasks", "worker", "shop.celery", "--burst"]
    assert app.start("worker", command).wait() == 0
    assert app.ledger.keys("note") == ["a"]


def test_sentry_gets_one_event_for_each_failure(celery_shop, sentry):
    source = """
        @celery_app.task
        def fail():
            raise ValueError("declined")

        signals.celeryd_init.connect(lambda **_: set_up_sentry(traces_sample_rate=1), weak=False)
    """
    app = celery_shop(combine(SET_UP, source))
    app.env["TEST_DSN"] = f"http://key@127.0.0.1:{sentry.server_port}/1"
    app.run("crash.delay('a'); fail.delay(); None")
    app.burst()
    errors = {event["exception"]["values"][-1]["type"]: event for event in sentry.events}
    assert (len(sentry.events), set(errors)) == (2, {"Interrupted", "ValueError"})
    assert errors["ValueError"]["tags"]["region"] == "eu"
    assert [name for name, *_ in sentry.spans()].count("shop.tasks.fail") == 1


def test_a_script_that_never_sets_django_up_uses_its_settings(django_shop, start_redis):
    named = start_redis()
    app = django_shop(URL=named.url)
    script = "from shop.celery import app; app.send_task('shop.tasks.note', ['a'])"
    assert app.start("script", [sys.executable, "-c", script]).wait() == 0
    assert named.client.llen("{rt:celery}:ready") == 1
    app.worker()
    ping = app.start("ping", [sys.executable, "-m", "celery", "-A", "shop", "inspect", "ping"])
    assert ping.wait() == 0, ping.output


def test_a_result_backend_on_the_same_redis_does_not_stop_a_send(django_shop, redis_server):
    app = django_shop(config=f"CELERY_RESULT_BACKEND = {redis_server.url!r}")
    app.run("before = note.delay('before')")
    app.burst()
    redis_server.stop()
    app.run("during = [note.delay(key) for key in 'ab']")
    redis_server.start()
    app.run(f"execute({age()!r})")
    app.worker()
    assert app.run("[each.get(30) for each in (*during, note.delay('c'))]") == ["a", "b", "c"]


def test_waiting_inside_the_transaction_sends_only_what_it_waits_for(shop):
    worker = shop.worker()
    with pytest.raises(SnippetError, match="ZeroDivisionError"):
        shop.run("""
            from celery import chord, group
            with writing():
                note.delay("unrelated")
                assert (note.si("a") | note.si("b")).delay().get(30) == "b"
                assert group(note.si("c"), note.si("d")).delay().get(30) == ["c", "d"]
                assert chord([note.si("e"), note.si("f")], note.si("g")).delay().get(30) == "g"
                1 / 0
        """)
    assert worker.stop() == 0
    assert sorted(shop.ledger.keys("note")) == [*"abcdefg"]


def test_a_task_that_takes_a_lock_as_it_is_sent_is_sent_at_once(django_shop, redis_server):
    source = """
        from celery_singleton import Singleton

        @shared_task(base=Singleton)
        def only_one():
            ledger.record("ran")
    """
    app = django_shop(source, f"CELERY_SINGLETON_BACKEND_URL = {redis_server.url!r}")
    with pytest.raises(SnippetError, match="ZeroDivisionError"):
        app.run("with writing(): only_one.delay(); 1 / 0")
    app.burst()
    assert (app.ledger.count("ran"), redis_server.client.keys("SINGLETON*")) == (1, [])


def test_a_soft_limit_in_a_query_leaves_a_connection_for_the_result(django_shop, postgres):
    source = """
        @shared_task(soft_time_limit=0.5)
        def slow():
            execute("SELECT pg_sleep(40)")
    """
    config = f"""INSTALLED_APPS += ['django_celery_results']; CELERY_RESULT_BACKEND = 'django-db'
DATABASES = {{"default": {postgres.create_database()!r}}}"""
    app = django_shop(source, config)
    app.run("result = slow.delay()")
    app.burst()
    assert app.run("result.state, type(result.result).__name__") == [
        "FAILURE",
        "SoftTimeLimitExceeded",
    ]
