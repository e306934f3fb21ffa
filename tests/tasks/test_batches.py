"""`batch`: many jobs in one call."""

from decimal import Decimal

import pytest

from redis_tasks import ConfigurationError, InvalidArguments, PartialFailure, task
from redis_tasks.testing import capture
from tests.support.job_control import assert_nothing_left, wait_for_status
from tests.support.waiting import wait_until


def handler(options):
    return f"""
    import os
    from redis_tasks import PartialFailure, admin

    @task({options})
    async def index(items: list[int | str]):
        ledger.record("batch", items)
        if "gate" in items:
            await hold("go")
        if "crash" in items:
            os.kill(os.getpid(), 9)
        if "poison" in items:
            raise ValueError("poison")
        if "save" in items:
            await current_job().acheckpoint(1)
        if "bad" in items or "astray" in items:
            raise PartialFailure({{items.index("bad") if "bad" in items else 99: KeyError("bad")}})
        ledger.record("done", items)

    def send(*items):
        return enqueue_many(map(index.prepare, items))
    """


def done(app):
    return sorted((item for items in app.ledger.keys("done") for item in items), key=str)


def dead(app):
    return sorted(
        app.run("[(job.args['items'], job.error) for job in admin.jobs('dead')]"), key=str
    )


def test_a_batch_leaves_when_it_is_full_or_has_waited(shop, is_async, redis_server):
    app = shop(handler("batch=500, batch_wait=2"), is_async=is_async)
    app.workers(2)
    sent_at = app.run("sent_at = time.time(); send(*range(1002)); sent_at")
    *full, rest = app.ledger.wait_for("batch", count=3)
    assert sorted(event.key for event in full) == [[*range(500)], [*range(500, 1000)]]
    assert rest.key == [1000, 1001] and rest.time >= sent_at + 2
    assert_nothing_left(redis_server)


def test_each_job_has_its_own_status_key_and_successors(shop, redis_server):
    source = handler("batch=3, batch_wait=0.1, result_ttl=60, key='{items}'")
    app = shop(source + "\n    @task(result_ttl=60)\n    def after(): return 'after'\n")
    app.run("jobs = send(1, 2, 1, 1); jobs[2].cancel()")
    app.run("last = group([index.prepare(2)], then=after.prepare()).delay()")
    app.worker()
    assert app.run("jobs[0].result(30), last.result(30), jobs[2].status()") == [
        None,
        "after",
        "cancelled",
    ]
    assert sorted(app.ledger.keys("batch")) == [[1, 1], [2, 2]]
    assert_nothing_left(redis_server)


def test_an_exception_fails_each_and_the_last_retry_runs_alone(shop, is_async):
    app = shop(handler("batch=3, batch_wait=0.5, retries=2, backoff=0"), is_async=is_async)
    app.run("send(1, 'poison', 2); None")
    app.worker()
    wait_until(lambda: done(app) == [1, 2] and app.counts()["dead"])
    assert [len(items) for items in app.ledger.keys("batch")] == [3, 3, 1, 1, 1]
    assert dead(app) == [["poison", "ValueError: poison"]]


def test_a_partial_failure_fails_only_its_jobs(shop, is_async):
    app = shop(handler("batch=3, result_ttl=60"), is_async=is_async)
    app.run("jobs = send(1, 'bad', 2)")
    app.burst()
    assert app.run("[job.status() for job in jobs]") == ["succeeded", "failed", "succeeded"]
    assert dead(app) == [["bad", "KeyError: 'bad'"]]


@pytest.mark.parametrize(("item", "error"), [("astray", "position 99"), ("save", "can't save")])
def test_a_handlers_mistake_is_explained(shop, item, error):
    app = shop(handler("batch=2"))
    app.run(f"send(1, {item!r}); None")
    app.burst()
    assert [error in message for _, message in dead(app)] == [True, True]


def test_an_item_that_does_not_fit_holds_up_no_other(shop, redis_server):
    app = shop(handler("batch=3, batch_wait=0.2"))
    for item in ("1", "[]", "2"):
        job = f'{{"task":"shop.tasks.index","args":{{"items":{item}}}}}'
        redis_server.client.lpush("{rt:default}:ready", job)
    worker = app.worker()
    wait_until(lambda: done(app) == [1, 2])
    worker.wait_for_output("put off for a worker that can run it")


def test_a_timeout_ends_each_job(shop, is_async):
    app = shop(handler("batch=2, timeout=0.3"), is_async=is_async)
    app.run("send(1, 'gate'); None")
    app.burst()
    assert [message.partition(":")[0] for _, message in dead(app)] == ["JobTimeout"] * 2


def test_a_deploy_hands_the_whole_batch_back(shop, redis_server):
    app = shop(handler("batch=3, batch_wait=600, result_ttl=60"))
    worker = app.worker("--grace", "0.1")
    job_id = app.run("send(1, 'gate', 2)[0].id")
    app.ledger.wait_for("batch")
    assert worker.stop() == 0
    app.ledger.open_gate("go")
    app.worker()
    wait_for_status(app, job_id, "succeeded")
    assert app.ledger.keys("batch") == [[1, "gate", 2]] * 2
    assert_nothing_left(redis_server)


@pytest.mark.slow
def test_only_the_item_that_kills_its_process_is_dead(shop):
    app = shop(handler("batch=10"))
    app.run("send(*range(5), 'crash', *range(5, 9)); None")
    app.worker()
    wait_until(lambda: app.counts()["dead"] and done(app) == [*range(9)], timeout=90)
    assert [item for item, _ in dead(app)] == ["crash"]


def test_an_item_is_checked_and_arrives_as_it_was_sent(connect, redis_server):
    connect(redis_server.url, eager=True)
    batches = []

    @task(batch=3, batch_wait=3600)
    def add(prices: list[Decimal]) -> None:
        batches.append(prices)
        if Decimal(0) in prices:
            raise PartialFailure({prices.index(Decimal(0)): ZeroDivisionError()})

    with pytest.raises(InvalidArguments):
        add.delay([Decimal(1)])
    add.delay(Decimal(9))
    with capture() as queue:
        for price in (1, 2, 3, 4, 0):
            add.delay(Decimal(price))
        with pytest.raises(ZeroDivisionError):
            queue.drain()
        assert queue.jobs == []
    assert batches == [[9], [1, 2, 3], [4, 0]] and type(batches[1][0]) is Decimal


def takes_one(item: int): ...


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda items: None, {"batch": 501}, "1 to 500"),
        (lambda items: None, {"batch_wait": 1}, "no effect without batch"),
        (lambda items: None, {"batch": 5, "concurrency": 1}, "combined with concurrency"),
        (lambda items: None, {"batch": 5, "rerun": False}, "combined with rerun=False"),
        (lambda items, more: None, {"batch": 5}, "must have one parameter"),
        (takes_one, {"batch": 5}, "annotate it as list"),
    ],
)
def test_options_that_make_no_sense_are_refused(connect, redis_server, function, options, message):
    connect(redis_server.url)
    with pytest.raises(ConfigurationError, match=message):
        task(function, **options)
