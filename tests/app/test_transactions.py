"""Results, unique jobs, workflows and checkpoints follow the transaction, as plain sends do."""

import pytest

from tests.support.project import SnippetError
from tests.support.sources import combine, program

TASKS = program(__file__, "transactions")
WRITING = {
    "django": """
    from django.db.transaction import atomic as writing
    """,
    "flask": """
    from contextlib import contextmanager
    from flask_sqlalchemy import SQLAlchemy

    db = SQLAlchemy()

    @contextmanager
    def writing():
        with db.session.begin():
            db.session.execute(db.text("CREATE TABLE IF NOT EXISTS note (n int)"))
            yield
    """,
}
FLASK_APP = """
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


@pytest.fixture(params=WRITING)
def shop(request, project):
    """An app of either framework, in which `writing()` is a transaction."""

    def create(**settings):
        framework = request.param
        app = project(
            combine(WRITING[framework], TASKS),
            framework,
            config="SQLALCHEMY_DATABASE_URI = 'sqlite://'",
            files={"app.py": FLASK_APP},
            **settings,
        )
        if framework == "django":
            app.run("from django.core import management; management.call_command('migrate')")
        return app

    return create


@pytest.mark.parametrize(
    ("shop", "outbox"), [("django", True), ("django", False), ("flask", False)], indirect=["shop"]
)
def test_jobs_of_every_kind_wait_for_the_commit(shop, redis_server, outbox):
    app = shop(OUTBOX=outbox)
    sends = """
        with writing():
            jobs = [
                double.delay(1),
                chain(double.prepare(2), double.prepare(3)).delay(),
                group(map(double.prepare, range(600)), then=total.prepare()).delay(),
                refresh.delay("a"),
                refresh.delay("a"),
            ]
            work.delay("cancelled").cancel()
    """
    with pytest.raises(SnippetError, match="ZeroDivisionError"):
        app.run(sends + "        1 / 0")
    assert redis_server.client.keys("*:ready") == []
    app.run(sends)
    assert app.run("[job.status() for job in jobs[::3]]") == ["queued", "queued"]
    app.burst()
    results = app.run("[get_job(job.id).result(10) for job in jobs]")
    assert results == [2, 6, 599 * 600, "a", "a"]
    assert (app.ledger.keys("refreshed"), app.ledger.keys("start")) == (["a"], [])


@pytest.mark.parametrize("settings", [{}, {"EAGER": True}], ids=["redis", "eager"])
def test_waiting_for_ones_own_commit_fails_at_once(shop, settings):
    app = shop(**settings)
    for ask in ("job.result()", "get_job(job.id).status()", "asyncio.run(job.aresult())"):
        with pytest.raises(SnippetError) as raised:
            app.run(f"with writing(): job = double.delay(1); {ask}")
        assert "only when this transaction commits" in raised.value.message
    with pytest.raises(SnippetError) as raised:
        app.run("with writing(): job.status()")
    assert "is unknown" in raised.value.message


def test_a_checkpoint_and_a_step_are_saved_only_by_a_commit(shop):
    app = shop()
    app.run("fail_in_a_transaction.delay()")
    app.worker()
    app.ledger.wait_for("effect", count=3)
    assert app.ledger.keys("cursor") == ["none", "kept"]
    assert app.ledger.keys("effect") == ["kept", "undone", "undone"]


def test_a_deploy_waits_for_a_checkpoint_outside_the_transaction(shop):
    app = shop()
    app.run("stop_in_a_transaction.delay()")
    worker = app.worker()
    app.ledger.wait_for("start")
    assert worker.stop() == 0
    app.burst()
    assert [(event.kind, event.key) for event in app.ledger.events()] == [
        ("start", "first"),
        ("went on", None),
        ("abort", "first"),
        ("start", "outside"),
        ("end", "outside"),
    ]


def test_schedules_keep_the_apps_time(project):
    config = "TIME_ZONE = BABEL_DEFAULT_TIMEZONE = 'Asia/Kolkata'"
    schedule = {"nightly": {"task": "shop.tasks.work", "cron": "0 3 * * *", "args": {"key": 1}}}
    for framework in WRITING:
        app = project("", framework, config=config, SCHEDULE=schedule)
        assert app.run("f'{redis_tasks.admin.schedules()[0].next_tick:%H:%M %Z}'") == "21:30 UTC"
