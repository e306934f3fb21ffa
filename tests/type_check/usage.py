"""Read by type checkers, never run. They must complain of exactly the lines marked `wrong`."""

from datetime import timedelta
from typing import Any, assert_type

from redis_tasks import Call, Job, chain, current_job, enqueue_many, group, task
from redis_tasks.testing import capture


@task
def bare(user_id: int, *, locale: str = "en") -> list[str]:
    return []


@task(queue="mail", retries=5, timeout=timedelta(minutes=1), retry_on=(OSError, KeyError))
def configured(user_id: int) -> float:
    return 0.0


@task
async def bare_async(url: str) -> bytes:
    return b""


@task(result_ttl=60)
async def configured_async(url: str) -> int:
    return 0


@task(retries="many")  # wrong
def with_a_wrong_option() -> None: ...


@task(retires=1)  # wrong
def with_an_unknown_option() -> None: ...


async def results() -> None:
    assert_type(bare(1), list[str])
    assert_type(bare.delay(1, locale="de"), Job[list[str]])
    assert_type(bare.delay(user_id=1).result(), list[str])
    assert_type(await (await bare.adelay(1)).aresult(), list[str])
    assert_type(configured.using(countdown=60).delay(1).result(timeout=5), float)
    assert_type(configured.prepare(1), Call[float])
    assert_type(enqueue_many(configured.prepare(i) for i in range(3)), list[Job[float]])
    assert_type(await bare_async("a"), bytes)
    assert_type(bare_async.delay("a").result(), bytes)
    assert_type(configured_async.delay("a").result(), int)
    assert_type(current_job().step("name", configured, 1), float)
    assert_type(await current_job().astep("name", bare_async, "a"), bytes)
    group([bare.prepare(1)], then=configured.prepare(1)).delay()
    chain(bare.prepare(1), configured.prepare(1)).delay()
    with capture() as task_queue:
        assert_type(task_queue.jobs[0].args, dict[str, Any])


@task(batch=100, batch_wait=2)
def index(product_ids: list[int]) -> None: ...


def batches() -> None:
    assert_type(index.using(idempotency_key=7).delay(7), Job[None])
    index([7])
    index.delay([7])  # wrong
    index(7)  # wrong


async def mistakes() -> None:
    bare.delay("1")  # wrong
    bare.delay()  # wrong
    bare.delay(1, "de")  # wrong
    bare.delay(1, language="de")  # wrong
    bare.delay(1, countdown=60)  # wrong
    await bare.adelay("1")  # wrong
    bare.prepare("1")  # wrong
    bare.using(countdown=60).delay("1")  # wrong
    bare.using(countdown="soon")  # wrong
    bare.using(user_id=1)  # wrong
    configured.delay("1")  # wrong
    configured("1")  # wrong
    bare_async.delay(1)  # wrong
    await configured_async.using(queue="slow").adelay(1)  # wrong
    configured.delay(1).result().upper()  # wrong
    enqueue_many([bare.delay(1)])  # wrong
    current_job().step("name", configured, "1")  # wrong
