"""A send that is merged into a waiting job, and that must then be repeated."""

from unittest import mock

import pytest

from redis_tasks import enqueue_many, task
from redis_tasks.broker.connection.pool import Unconfirmed
from redis_tasks.broker.connection.replicas import Replicas


@pytest.fixture
def app(connect, redis_server):
    return connect(redis_server.url, wait_replicas=1)


@pytest.fixture
def confirm():
    """Stands in for the wait for replicas, which succeeds unless a test says otherwise."""
    with mock.patch.object(Replicas, "confirm") as confirm:
        yield confirm


@pytest.fixture
def refresh(app):
    @task(unique=True)
    def refresh(page: int): ...

    return refresh


@pytest.fixture(params=["delay", "enqueue_many"])
def send(request, refresh):
    """Sends the job for page 1 and returns it. `enqueue_many` sends another job ahead of it."""
    if request.param == "delay":
        return lambda: refresh.delay(1)
    return lambda: enqueue_many([refresh.prepare(2), refresh.prepare(1)])[1]


def fail_once(confirm, meanwhile=lambda: None):
    def fail(*_):
        confirm.side_effect = None
        meanwhile()
        raise Unconfirmed("no replica confirmed the job")

    confirm.side_effect = fail


def ids_for_page_1(app):
    waiting = app.broker.inspector("default").waiting()
    return [each.id for each in waiting if bytes(each.job.args) == b'{"page":1}']


def test_the_job_has_its_own_id_if_the_retry_finds_nothing_to_merge_into(
    app, redis_server, confirm, refresh, send
):
    lost, before_failover = refresh.delay(1), []

    def fail_over():
        before_failover.extend(ids_for_page_1(app))
        redis_server.client.flushall()

    fail_once(confirm, fail_over)
    job = send()
    assert before_failover == [lost.id]  # the first try was merged
    assert job.id != lost.id
    assert ids_for_page_1(app) == [job.id]


def test_the_job_has_the_id_of_the_waiting_one_if_that_has_survived(app, confirm, refresh, send):
    waiting = refresh.delay(1)
    fail_once(confirm)
    job = send()
    assert confirm.call_count == 3
    assert ids_for_page_1(app) == [job.id] == [waiting.id]
