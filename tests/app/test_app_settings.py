"""`MIDDLEWARE`, `IMPORTS`, `TASK_DEFAULTS`, `aliases` and `meta`."""

import pytest

from tests.support.job_control import error_of
from tests.support.sources import program

HOOKS = program(__file__, "middleware")


def with_hooks(*names):
    return {"files": {"hooks.py": HOOKS}, "MIDDLEWARE": [f"hooks.{name}" for name in names]}


@pytest.mark.parametrize(
    ("front_end", "is_async"), [("plain", False), ("django", True), ("flask", False)]
)
def test_middleware_carries_context_from_the_sender_to_the_job(shop, front_end, is_async):
    source = """
    from hooks import tenant

    @task(queue="mail")
    async def greet():
        ledger.record("greet", tenant.get(), **current_job().meta)
        raise KeyError
    """
    app = shop(source, front_end, is_async=is_async, **with_hooks("Tenant", "Inner"))
    app.run("tenant.set('acme'); greet.using(meta={'mine': 1}).delay()")
    app.burst()
    assert [(event.kind, event.key) for event in app.ledger.events()] == [
        ("start", "outer"),
        ("start", "inner"),
        ("greet", "acme"),
        ("abort", "inner"),
        ("abort", "outer"),
    ]
    [greeting] = app.ledger.events("greet")
    assert greeting.data == {"mine": 1, "tenant": "acme", "route": "shop.tasks.greet mail"}
    assert "KeyError" in app.json("jobs", "dead")[0]["error"]


def test_each_process_that_runs_jobs_starts_and_stops_its_middleware(shop):
    app = shop(**with_hooks("Lifetime"))
    app.run("work.delay(1)")
    app.burst("-p", "2")
    [pid] = [event.pid for event in app.ledger.events("end")]
    kinds = [event.kind for event in app.ledger.events() if event.pid == pid]
    assert kinds == ["on_start", "start", "end", "on_stop"]
    assert app.ledger.count("on_start") == app.ledger.count("on_stop") == 2


def test_a_hook_that_raises_fails_only_that_send_or_that_job(shop):
    app = shop(**with_hooks("Refusing"))
    assert error_of(app, "work.using(meta={'refuse': 'send'}).delay(1)").type == "PermissionError"
    app.run("work.using(meta={'refuse': 'run'}).delay(2); work.delay(3)")
    app.burst()
    assert app.ledger.keys("start") == [3]
    assert [job["error"] for job in app.json("jobs", "dead")] == ["PermissionError: not run"]


@pytest.mark.parametrize(
    ("settings", "name"),
    [({"MIDDLEWARE": ["shop.Missing"]}, "shop.Missing"), ({"IMPORTS": ["shop.gone"]}, "shop.gone")],
)
def test_a_wrong_import_path_stops_the_worker_at_start_up(shop, settings, name):
    worker = shop(**settings).worker(wait=False)
    assert worker.wait() != 0
    [line] = worker.stderr.splitlines()
    assert name in line and all(setting in line for setting in settings)


def test_imports_names_more_modules_with_tasks(shop, front_end):
    extra = """
        from redis_tasks import task
        from tests.support import ledger

        @task(queue="extra")
        def hello():
            ledger.record("hello")
    """
    app = shop("", front_end, files={"elsewhere.py": extra}, IMPORTS=["elsewhere"])
    app.run("send('elsewhere.hello', queue='extra')")
    app.burst()
    assert app.ledger.count("hello") == 1


def test_task_defaults_yield_to_the_task_and_to_using(shop):
    source = """
    def fail(key):
        ledger.record("attempt", key, queue=current_job().queue)
        raise ConnectionError

    @task(retry_on=ConnectionError)
    def usual(key):
        fail(key)

    @task(retries=0, queue="own")
    def own():
        fail("own")
    """
    app = shop(source, TASK_DEFAULTS={"retries": 2, "backoff": 0, "queue": "house"})
    app.run("usual.delay('usual'), usual.using(retries=1).delay('using'), own.delay()")
    app.burst()
    queues = {
        key: [event.data["queue"] for event in app.ledger.events("attempt", key)]
        for key in ("usual", "using", "own")
    }
    assert queues == {"usual": ["house"] * 3, "using": ["house"] * 2, "own": ["own"]}


def test_a_renamed_task_runs_the_jobs_sent_under_its_alias(project):
    app = project("@task\ndef greet(name: str): ...")
    app.run("greet.delay('Ada')")
    app.write_tasks("""
        @task(aliases=["shop.tasks.greet"])
        def welcome(name: str):
            ledger.record(current_job().task, name)
    """)
    app.burst()
    assert app.ledger.keys("shop.tasks.welcome") == ["Ada"]


def test_meta_keeps_its_types_through_retries_and_reaches_on_failure(shop):
    source = """
    from datetime import date

    @task
    def page(failure: Failure):
        ledger.record("meta", repr(current_job().meta))

    @task(retries=1, backoff=0, on_failure=page)
    def charge():
        page(None)
        raise ConnectionError
    """
    app = shop(source)
    assert error_of(app, "charge.using(meta={'a': object()}).delay()").type == "InvalidArguments"
    app.run("charge.using(meta={'day': date(2030, 1, 2)}).delay()")
    app.burst()
    assert app.ledger.keys("meta") == ["{'day': datetime.date(2030, 1, 2)}"] * 3
