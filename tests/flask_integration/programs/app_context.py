import asyncio

from flask import g

from redis_tasks import task
from tests.support import ledger


@task
def use_g(n: int):
    ledger.record("found", n, value=g.get("n"))
    g.n = n
    if n == 1:
        raise ValueError


@task
async def use_g_async(n: int):
    await asyncio.sleep(0)
    use_g(n)
