"""`idempotency_key`: of a task's calls with one key, only the first makes a job."""

from uuid import UUID

import pytest

from redis_tasks import ConfigurationError, InvalidArguments, chain, enqueue_many, send, task
from redis_tasks.testing import capture
from tests.support.job_control import assert_nothing_left
from tests.support.project import SnippetError
from tests.support.waiting import wait_until

TASKS = """
    @task(result_ttl=60)
    def charge(order, gate=None):
        with ledger.run(order):
            hold(gate)
        return order

    def once(key, *args):
        return charge.using(idempotency_key=key).delay(*args)
"""


@pytest.fixture
def charge(connect, redis_server):
    connect(redis_server.url)

    @task
    def charge(order: int = 0): ...

    return charge


def test_later_calls_get_the_first_job_in_every_state(shop, redis_server):
    app = shop(TASKS)
    assert app.run("first = once('k', 'first', 'go'); once('k', 'waiting') == first")
    app.worker()
    app.ledger.wait_for("start")
    assert app.run("once('k', 'running') == first")
    app.ledger.open_gate("go")
    assert app.run("first.result(30), once('k', 'ended').result(30)") == ["first", "first"]
    assert app.run("once('other', 'second').result(30)") == "second"
    assert app.ledger.keys("start") == ["first", "second"]
    assert_nothing_left(redis_server)


def test_a_key_belongs_to_one_task_and_may_be_written_in_several_ways(charge):
    @task
    def refund(): ...

    first, uuid = charge.using(idempotency_key=7).delay(), UUID(int=1)
    assert charge.using(idempotency_key=" 7 ", priority=5).delay(2) == first
    assert charge.using(idempotency_key="7").using(countdown=5).delay() == first
    assert send(charge.name, idempotency_key="7") == first
    assert refund.using(idempotency_key=7).delay() != first
    assert charge.using(idempotency_key=None).delay() != charge.using(idempotency_key=None).delay()
    jobs = enqueue_many(charge.using(idempotency_key=k).prepare() for k in (uuid, 7, str(uuid)))
    assert jobs[0] == jobs[2] != jobs[1] == first


def test_a_key_lapses_after_its_ttl(connect, redis_server):
    connect(redis_server.url)
    keyed = task(lambda: None, name="brief", idempotency_ttl=0.2).using(idempotency_key="k")
    first = keyed.delay()
    wait_until(lambda: keyed.delay() != first)
    assert redis_server.client.llen("{rt:default}:ready") == 2


def test_a_call_that_unique_merges_keeps_that_job_for_its_key(connect, redis_server):
    connect(redis_server.url)
    refresh = task(lambda page: None, name="refresh", unique=True)
    waiting = refresh.delay(1)
    assert refresh.using(idempotency_key="k").delay(1) == waiting
    assert refresh.using(idempotency_key="k").delay(2) == waiting


@pytest.mark.parametrize("outbox", [True, False])
def test_in_a_transaction_a_key_is_spent_only_by_the_commit(shop, outbox):
    app = shop(TASKS, "django", OUTBOX=outbox)
    app.migrate()
    app.run("from django.db.transaction import atomic")
    with pytest.raises(SnippetError, match="ZeroDivisionError"):
        app.run("with atomic(): once('k', 'undone'); 1 / 0")
    app.run("with atomic(): jobs = [once('k', 'kept'), once('k', 'repeated')]")
    app.burst()
    assert app.run("[job.result(30) for job in jobs]") == ["kept", "kept"]
    assert app.ledger.keys("start") == ["kept"]


def test_keys_work_with_no_redis(connect, redis_server):
    ran = []
    connect(redis_server.url, eager=True)
    keyed = task(lambda n: ran.append(n), name="note").using(idempotency_key="k")
    assert keyed.delay(1) == keyed.delay(2)
    with capture() as queue:
        assert keyed.delay(3) == keyed.delay(4)
        queue.drain()
    assert ran == [1, 3]


@pytest.mark.parametrize("key", ["", " ", 1.5, True, b"k", "k" * 1001])
def test_a_bad_key_is_refused(charge, key):
    with pytest.raises(ConfigurationError, match="idempotency_key: expected"):
        charge.using(idempotency_key=key)


def test_a_key_is_refused_where_it_would_not_hold(charge):
    with pytest.raises(ConfigurationError, match="kept in queue 'default'"):
        charge.using(idempotency_key="k", queue="other").delay()
    with pytest.raises(InvalidArguments, match="can't be a step"):
        chain(charge.using(idempotency_key="k").prepare())
    with pytest.raises(ConfigurationError, match="option of using"):
        task(lambda: None, idempotency_key="k")
