import pytest

from redis_tasks import send


@pytest.mark.parametrize("number", range(4))
def test_one_that_does_not_ask(db, number):
    send("shop.tasks.work", {"key": "never run"})


@pytest.mark.parametrize("number", range(4))
def test_one_that_does(db, task_queue, number):
    send("shop.tasks.work", {"key": number})  # `shop.tasks` is found, as by a worker
    assert len(task_queue.jobs) == 1
    task_queue.drain()
