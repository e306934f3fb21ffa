import contextvars

from redis_tasks import task
from tests.support import ledger

tenant = contextvars.ContextVar("tenant", default="nobody")


@task
def leak():
    ledger.record("tenant", tenant.get())
    tenant.set("somebody")


@task
async def leak_async():
    leak()
