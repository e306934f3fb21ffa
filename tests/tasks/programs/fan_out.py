from redis_tasks import chain, current_job, group, task
from tests.support import ledger


@task
async def large() -> str:
    return "x" * 1_000_000


@task
async def reader(key: int, fail: bool = False):
    previous = current_job().previous
    if fail:
        raise ConnectionError
    ledger.record("read", key, size=sum(map(len, previous)) if key < 0 else len(previous))


def fan_out(calls):
    return chain(large.prepare(), group(calls)).delay()
