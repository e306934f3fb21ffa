import asyncio

from shop.tasks import hold

from redis_tasks import current_job, task
from tests.support import ledger


@task(result_ttl=60)
async def walk(pause_at: int | None = None) -> int:
    job = current_job()
    ledger.record("resumed", job.cursor or 0, attempt=job.attempt)
    item = job.cursor or 0
    while not ledger.gate_is_open("enough"):
        item += 1
        ledger.record("item", item)
        await hold("go" if item == pause_at else None)
        await asyncio.sleep(0.01)
        await job.acheckpoint(item)
    return item
