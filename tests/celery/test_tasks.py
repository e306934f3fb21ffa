"""An adopted app's tasks behave as they do on Celery's worker."""

import pytest

from redis_tasks import ConfigurationError
from redis_tasks.celery import adopt
from tests.support.project import SnippetError
from tests.support.sources import combine, program

FEATURES = program(__file__, "features")


@pytest.fixture
def shop(celery_shop):
    return lambda source="", **options: celery_shop(combine(FEATURES, source), **options)


def test_canvas_retries_and_base_classes_work_beside_native_tasks(shop):
    app = shop()
    app.worker()
    app.run("from celery import chain, chord; work.delay('native')")
    assert app.run("outcome(chain(add.s(1, 2), add.s(3)).delay())") == ["SUCCESS", 6]
    assert app.run("chord([add.s(n, n) for n in range(3)], echo.s()).delay().get(30)") == (
        "(([0, 2, 4],), {})"
    )
    assert app.run("outcome(flaky.delay())") == ["SUCCESS", 2]
    app.ledger.wait_for("on_success", 2)
    assert app.ledger.keys("on_retry") == ["try 0", "try 1"]
    assert app.run("outcome(rejected.delay(True))") == ["SUCCESS", "again"]
    app.run("ignored.delay(); charge.delay(1, 'x', expected=True); None")
    app.ledger.wait_for("task_failure", "KeyError")
    app.wait_for_counts("celery", ready=0, running=0, dead=0)
    app.run("rejected.delay(False); None")
    app.wait_for_counts("celery", dead=1)
    assert app.ledger.keys("end") == ["native"]


@pytest.mark.parametrize(
    "conf",
    [
        {},
        {"task_compression": "zlib"},
        {"task_serializer": "pickle", "accept_content": ["pickle", "json"]},
    ],
    ids=["json", "compressed", "pickle"],
)
def test_arguments_arrive_as_celerys_serializer_gives_them(shop, conf):
    app = shop(conf=conf)
    app.worker()
    app.run("""
        import datetime, decimal, uuid
        from kombu.serialization import dumps, loads

        def check(*args, **kwargs):
            kind, encoding, data = dumps((args, kwargs), celery_app.conf.task_serializer)
            args_, kwargs_ = loads(data, kind, encoding, accept=[kind])
            assert echo.delay(*args, **kwargs).get(30) == repr((tuple(args_), kwargs_))

        check(1, "é", None, args=[1], kwargs={"$date": 2})
        check(datetime.datetime(2030, 1, 2), decimal.Decimal("1.50"), uuid.UUID(int=1), b"\\xff")
        check(float("nan"), 10**30, (1, 2))
        check("x" * 9_000_000)
        assert add.delay(1, b=2).get(30) == 3
    """)


def test_a_content_type_that_isnt_accepted_is_never_decoded(shop):
    app = shop("""
        class Trap:
            def __reduce__(self):
                return ledger.record, ("unpickled",)
    """)
    app.run("result = echo.apply_async([Trap()], serializer='pickle')")
    app.burst()
    assert app.run("outcome(result)") == ["FAILURE", "ContentDisallowed"]
    assert (app.counts("celery")["dead"], app.ledger.count("unpickled")) == (1, 0)


def test_a_failure_is_a_dead_job_under_its_own_name_and_celerys_id(shop):
    app = shop()
    celery_id = app.run("(result := charge.apply_async([7, 'hunter2'], link_error=errback.s())).id")
    assert app.json("job", celery_id)["state"] == "ready"
    app.burst()
    assert app.run("outcome(result)") == ["FAILURE", "ValueError"]
    assert app.ledger.keys("errback") == app.ledger.keys("task_failure") == ["ValueError"]
    job = app.json("job", f" {celery_id.upper()} ")
    assert (job["task"], job["state"]) == ("shop.tasks.charge", "dead")
    assert job["args"] == {"user_id": 7, "password": "hunter2"}
    assert 'raise ValueError("declined")' in job["traceback"]
    assert "ValueError: declined" in app.verb("job", celery_id).stdout
    assert "no job with the id 'other'" in app.verb("job", "other", check=False).stderr
    app.ledger.open_gate("mended")
    app.verb("retry", celery_id)
    app.burst()
    reader = app.shell()  # Celery 5.4 keeps the first outcome in the process that waited for it
    assert reader.run(f"outcome(celery_app.AsyncResult({celery_id!r}))") == ["SUCCESS", "charged"]
    [row] = [each for each in app.json("stats") if each["task"] == "shop.tasks.charge"]
    assert (row["succeeded"], row["failed"]) == (1, 1)


def test_a_repr_that_hides_the_arguments_is_what_operators_see(shop):
    app = shop()
    celery_id = app.run("charge.apply_async([7, 'hunter2'], argsrepr='(7, ***)').id")
    assert app.json("job", celery_id)["args"] == {"args": "(7, ***)", "kwargs": "{}"}


def test_countdowns_wait_in_redis_and_one_id_may_be_used_twice(shop):
    app = shop()
    app.run("for key in 'ab': run.apply_async([key], countdown=1, task_id='same')")
    assert app.counts("celery")["scheduled"] == 2
    assert app.json("job", "same")["state"] == "scheduled"
    app.worker()
    app.ledger.wait_for("end", count=2)


def test_an_expired_task_is_revoked(shop):
    app = shop()
    app.run("result = run.apply_async(['late'], expires=0)")
    app.burst()
    assert app.run("outcome(result)") == ["REVOKED", "TaskRevokedError"]
    [event] = app.ledger.events()
    assert (event.kind, event.data["expired"]) == ("task_revoked", True)


def test_routes_exchanges_and_queues_lead_where_celery_says(celery_shop):
    source = """
        from kombu import Exchange, Queue

        celery_app.conf.task_queues = [
            Queue("celery"),
            Queue("feeds", Exchange("tasks", type="topic"), routing_key="feed.#"),
        ]
    """
    app = celery_shop(source, conf={"task_routes": {"shop.tasks.a*": {"queue": "sums"}}})
    app.run("""
        add.delay(1, 2)
        run.apply_async(["named"], queue="mail")
        run.apply_async(["topic"], exchange="tasks", routing_key="feed.rss.new")
        celery_app.send_task("elsewhere.task", queue="far")
        None
    """)
    queues = app.json("status")["queues"]
    assert {name for name in queues if queues[name]["ready"]} == {"sums", "mail", "feeds", "far"}
    with pytest.raises(SnippetError, match="a Celery queue can't be adopted"):
        app.run("run.apply_async(['a'], queue='two words')")


@pytest.mark.parametrize(
    ("broker", "order"),
    [(None, [0, 3, 9]), ("amqp://127.0.0.1:1", [9, 3, 0])],
    ids=["redis", "amqp"],
)
def test_priorities_keep_their_brokers_meaning(celery_shop, broker, order):
    app = celery_shop(conf={"broker_url": broker})
    app.run("for level in (3, 0, 9): run.apply_async([level], priority=level)")
    app.burst()
    assert app.ledger.keys("start") == order


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_soft_limit_raises_in_the_task(shop, pool):
    app = shop(conf={"worker_pool": pool, "worker_concurrency": 2})
    app.worker()
    assert app.run("outcome(tidy.delay())") == ["SUCCESS", "tidied"]
    if pool == "prefork":
        one_sleep = "run.apply_async(['a', 600], soft_time_limit=0.2)"
        assert app.run(f"outcome({one_sleep})") == ["FAILURE", "SoftTimeLimitExceeded"]


def test_a_hard_limit_stops_the_task_and_is_reported_once(shop):
    app = shop()
    app.run("result = stubborn.apply_async(link_error=errback.s())")
    app.burst()
    assert app.run("outcome(result)") == ["FAILURE", "TimeLimitExceeded"]
    assert app.ledger.keys("errback") == app.ledger.keys("task_failure") == ["TimeLimitExceeded"]
    assert (app.ledger.count("swallowed"), app.counts("celery")["dead"]) == (0, 1)


def test_task_defaults_add_no_timeout_and_no_retries(shop):
    app = shop(TASK_DEFAULTS={"timeout": 0.05, "retries": 3, "backoff": 0, "unique": True})
    app.run("run.delay('a', 0.3); run.delay('a', 0.3); charge.delay(1, 'x'); None")
    app.burst()
    assert (app.ledger.count("end"), app.ledger.count("task_failure")) == (2, 1)


def test_a_rate_limit_is_for_a_worker_and_holds_up_no_other_task(shop):
    app = shop(conf={"worker_concurrency": 2})
    app.run("[limited.delay() for _ in range(12)]; run.delay('other'); None")
    app.worker()
    times = sorted(event.time for event in app.ledger.wait_for("limited", count=12))
    assert times[-1] - times[0] > 11 * 0.2 - 0.3
    assert app.ledger.events("end")[0].time < times[-1]


def test_each_worker_has_a_rate_of_its_own(connect, redis_server):
    store = connect(redis_server.url).broker.celery
    turns = [store.take_turn(worker, "task", 60, 0.1) for worker in "abaa"]
    assert [may_start for may_start, _ in turns] == [True, True, False, False]
    assert [round(wait / 60) for _, wait in turns] == [0, 0, 1, 2]


def test_the_command_line_can_send_to_a_celery_task(celery_shop):
    app = celery_shop()
    app.run("send('shop.tasks.run', {'key': 'by name'})")
    app.burst()
    assert app.ledger.keys("end") == ["by name"]


def test_a_ported_task_runs_the_jobs_that_celery_has_sent(celery_shop):
    app = celery_shop("@celery_app.task\ndef greet(name, formal=False): pass")
    app.run("greet.delay('Ada', formal=True); None")
    app.write_tasks("@task\ndef greet(name: str, formal: bool): ledger.record('greeted', name)")
    app.burst()
    assert app.ledger.keys("greeted") == ["Ada"]


def test_celerys_eager_mode_and_our_test_helpers_both_work(celery_shop):
    app = celery_shop()
    seen = app.run("""
        with redis_tasks.testing.capture() as queue:
            result = (add.s(1, 2) | add.s(3)).delay()
            [job] = queue.jobs
            queue.drain()
        celery_app.conf.task_always_eager = True
        [job.task, job.args, result.get(5), add.delay(2, 2).get()]
    """)
    assert seen == ["shop.tasks.add", {"a": 1, "b": 2}, 6, 4]


def test_mistakes_are_named(celery_shop):
    with pytest.raises(ConfigurationError, match="takes a Celery app, not str"):
        adopt("shop")
    app = celery_shop("@task(name='shop.tasks.add')\ndef twin(): pass")
    worker = app.worker(wait=False)
    assert worker.wait() == 1
    assert "shop.tasks.add is both a Celery task and a @task" in worker.output
