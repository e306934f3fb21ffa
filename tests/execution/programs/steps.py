from decimal import Decimal

from shop.tasks import hold

from redis_tasks import current_job, task
from tests.support import ledger


async def call(name, value=None):
    ledger.record("call", name)
    return value


@task(retries=1, backoff=0, result_ttl=60)
async def order() -> str:
    job = current_job()
    paid = await job.astep("charge", call, "charge", value=Decimal("9.90"))
    if job.attempt == 1:
        raise ConnectionError
    await job.astep("email", call, "email")
    if not ledger.gate_is_open("killed"):
        ledger.record("waiting")
        await hold("never")
    await job.astep("ship", call, "ship")
    return repr(paid)
