"""The soak's tasks. Each piece of work has a key: the job's, and perhaps `/part` after it."""

import asyncio
import itertools
import time

from redis_tasks import current_job, task
from tests.chaos.terms import CONCURRENCY, RATE, TICK, WINDOW
from tests.support import ledger


class Planned(Exception):
    """A failure that the load asked for."""


def _do(key, seconds=0.0, **data):
    with ledger.run(key, id=current_job().id, **data):
        if seconds:
            time.sleep(seconds)


@task
def plain(key: str, seconds: float = 0, ballast: str = ""):
    _do(key, seconds)


@task
async def awaiting(key: str, seconds: float):
    with ledger.run(key, id=current_job().id):
        await asyncio.sleep(seconds)


@task(retries=1, backoff=0.1)
def flaky(key: str):
    attempt = current_job().attempt
    _do(f"{key}/{attempt}")
    if attempt == 1:
        raise Planned


@task
def resumable(key: str, items: int | None):
    """Without a number of items, it lasts for the whole soak."""
    job = current_job()
    job.step("first", _do, f"{key}/step")
    for item in itertools.count(job.cursor or 0):
        if item == items or (items is None and ledger.gate_is_open("enough")):
            break
        _do(f"{key}/{item}", 0.02, item=item)
        job.checkpoint(item + 1)
    ledger.record("through", key, items=item)


@task(result_ttl=3600)
def tracked(key: str) -> str:
    current_job().report(done=1, total=2)
    _do(key, 0.002)
    return key.upper()


@task(queue="other")
def mourn(failure):
    _do(f"{failure.args['key']}/mourned", of=failure.job_id)


@task(on_failure=mourn)
def failing(key: str):
    _do(key)
    raise Planned


@task(on_failure=mourn, result_ttl=3600)
def endless(key: str):
    """Only a cancel ends it, unless its sender never learnt its id."""
    while not ledger.gate_is_open("enough"):
        time.sleep(0.02)
        current_job().checkpoint(0)


@task(unique=True)
def unique(name: int):
    _do(current_job().id, 0.005)


@task(debounce=0.2, key="{name}")
def debounced(name: int, key: str):
    _do(current_job().id, last=key)


@task(concurrency=CONCURRENCY, key="{gate}")
def crowded(key: str, gate: int):
    _do(key, 0.03, crowd=gate)


@task(rate_limit=f"{RATE}/{WINDOW}s", key="{gate}")
def metered(key: str, gate: int):
    _do(key, meter=gate)


@task
def link(key: str, after: list[str]) -> str:
    """A step of a workflow, which must see what the steps `after` returned."""
    _do(key, after=after, previous=current_job().previous)
    return key


@task(every=TICK)
def tick():
    _do(current_job().id, tick=True)
