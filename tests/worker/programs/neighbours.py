import asyncio
import re
import time

from shop.tasks import hold_the_gil

from redis_tasks import current_job, enqueue_many, task
from tests.support import ledger


def stall(how, seconds):
    ledger.record("stall")
    if how == "gil":
        hold_the_gil(seconds)
    elif how == "regex":
        re.match("(a+)+$", "a" * 64 + "b")
    else:
        time.sleep(seconds)


@task(timeout=3)
def healthy(key: int):
    with ledger.run(key, attempt=current_job().attempt):
        for _ in range(20):
            time.sleep(0.05)


@task(timeout=3)
async def healthy_async(key: int):
    with ledger.run(key, attempt=current_job().attempt):
        for _ in range(20):
            await asyncio.sleep(0.05)


@task(timeout=3)
def guilty(how: str, seconds: int, then_wait: bool = True):
    time.sleep(0.3)
    stall(how, seconds)
    while then_wait:
        time.sleep(0.05)


@task(timeout=3)
async def guilty_async(how: str, seconds: int, in_a_subtask: bool = False):
    async def block():
        stall(how, seconds)

    await asyncio.sleep(0.3)
    await (asyncio.create_task(block()) if in_a_subtask else block())
    await asyncio.sleep(600)


def send_among(call, neighbour, count):
    return enqueue_many([call, *(neighbour.prepare(key) for key in range(count))])[0]
