"""What every transport does alike: Redis, `EAGER`, and the fake of the test helpers."""

from contextlib import ExitStack, suppress
from unittest import mock

import pytest

from redis_tasks import Failure, JobFailed, NotTracked, Status, chain, current_job, group, task
from redis_tasks.app.application import App, activate
from redis_tasks.app.framework import Framework
from redis_tasks.broker import RedisBroker
from redis_tasks.execution.eager import EagerTransport
from redis_tasks.tasks.registry import registry
from redis_tasks.testing import FakeTransport, capture
from tests.support.job_states import counts_of
from tests.support.stepping import SteppedChild

QUEUES = "default", "other"


class Broken(Exception):
    """`EAGER` and the fake raise a job's failure in the test. A worker doesn't."""


def work_off(app):
    """Run jobs through a child's fetcher and executor until none is ready."""
    child = SteppedChild(app, QUEUES, lambda: 1.0, threads=1)
    while True:
        for subscription in child.fetcher.subscriptions:
            subscription.claim_again()
        child.fetcher.turn()
        for queue in QUEUES:
            app.broker.producer.forward(queue)
        if child.pool.outstanding:
            attempt = child.pool.todo.get_nowait()
            child.pool.executor.run(attempt, child.pool.slots[0].guard)
            child.pool.finished.append(attempt)
        elif not any(counts_of(app.broker.inspector(queue)).ready for queue in QUEUES):
            return


@pytest.fixture(params=[RedisBroker, EagerTransport, FakeTransport])
def drain(request):
    """Makes the transport the app's. Call the result to run whatever jobs are waiting."""
    transport, settings = request.param, {"eager": request.param is EagerTransport}
    if transport is RedisBroker:
        settings["url"] = request.getfixturevalue("redis_server").url
    app = App(Framework(settings))
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(registry, clear=True))
        stack.callback(app.reset)
        stack.callback(activate, activate(app))
        captured = stack.enter_context(capture()) if transport is FakeTransport else None
        assert type(app.transport) is transport
        if captured:
            yield captured.drain
        else:
            yield (lambda: work_off(app)) if transport is RedisBroker else (lambda: None)


def test_each_job_runs_once_and_in_order(drain):
    calls = []

    @task
    def note(number: int):
        calls.append((number, current_job().id))

    jobs = [note.delay(number) for number in range(3)]
    drain()
    drain()
    assert calls == [(number, job.id) for number, job in enumerate(jobs)]


def test_the_result_of_a_tracked_job_can_be_read(drain):
    @task(result_ttl=60)
    def split(text: str) -> tuple[str, ...]:
        return tuple(text.split())

    job = split.delay("a b")
    drain()
    assert (job.status(), job.result(0)) == (Status.SUCCEEDED, ("a", "b"))


def test_an_untracked_job_has_no_result(drain):
    job = task(lambda: 1, name="one").delay()
    drain()
    with pytest.raises(NotTracked):
        job.result(0)


def test_the_result_of_a_failed_job_is_its_error(drain):
    @task(result_ttl=60, throws=Broken)
    def fail():
        raise Broken("no stock")

    job = fail.delay()
    drain()
    assert job.status() is Status.FAILED
    with pytest.raises(JobFailed, match="no stock") as raised:
        job.result(0)
    assert raised.value.type == "Broken"


@pytest.mark.parametrize("queue", QUEUES)
def test_a_chain_passes_each_result_to_the_next_step(drain, queue):
    @task(result_ttl=60)
    def append(letter: str) -> str:
        return (current_job().previous or "") + letter

    middle = append.using(queue=queue).prepare("b")
    job = chain(append.prepare("a"), middle, append.prepare("c")).delay()
    drain()
    assert job.result(0) == "abc"


def test_a_group_passes_its_results_on_in_order(drain):
    seen = []

    @task
    def square(number: int) -> int:
        return number**2

    @task
    def collect():
        seen.append(current_job().previous)

    squares = [square.using(queue=QUEUES[number % 2]).prepare(number) for number in (1, 2, 3)]
    chain(group(squares), collect.prepare()).delay()
    drain()
    assert seen == [[1, 4, 9]]


@pytest.mark.parametrize("of_workflow", [False, True], ids=["of a task", "of a workflow"])
def test_on_failure_is_called_once_and_later_steps_do_not_run(drain, of_workflow):
    failures, failed_ids, later = [], [], []

    @task(queue="other")
    def report(failure: Failure):
        failures.append(failure)

    @task(name="charge", retries=0, **({} if of_workflow else {"on_failure": report}))
    def charge(amount: int):
        failed_ids.append(current_job().id)
        raise Broken("declined")

    ship = task(lambda: later.append("shipped"), name="ship")
    with suppress(Broken):
        chain(charge.prepare(5), ship.prepare(), on_failure=report if of_workflow else None).delay()
        drain()
    drain()
    assert failures == [Failure(*failed_ids, "charge", {"amount": 5}, "Broken", "declined")]
    assert later == []
