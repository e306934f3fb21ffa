import asyncio
import functools
import time

from redis_tasks import current_job, task
from tests.support import ledger

loops = set()


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        ledger.record("wrapper", on_loop=bool(asyncio._get_running_loop()))
        return function(*args, **kwargs)

    return wrapper


def to_sync(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return asyncio.run(function(*args, **kwargs))

    return wrapper


@task(result_ttl=60)
@logged
async def fetch(key: int, gate: str | None = None) -> int:
    with ledger.run(key, id=current_job().id):
        loops.add(asyncio.get_running_loop())  # as a module's own client would
        while gate and not ledger.gate_is_open(gate):
            await asyncio.sleep(600 if gate == "never" else 0.05)
    return len(loops)


def throttled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        time.sleep(0.4)
        return function(*args, **kwargs)

    return wrapper


@task(timeout=2)
@throttled
async def slow(key: int):
    ledger.record("end", key)


@task(result_ttl=60)
@to_sync
async def bridged() -> int:
    return 7
