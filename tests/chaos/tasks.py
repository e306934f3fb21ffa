"""The soak's tasks. Each piece of work has a key: the job's, and perhaps `/part` after it."""

import asyncio
import ctypes
import itertools
import time

from redis_tasks import Limit, current_job, task
from tests.chaos.terms import CONCURRENCY, DEBOUNCE, RATE, TICK, TIMEOUT, WINDOW, describe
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


def _block(library, seconds):
    """Wait in C, where no exception arrives: for so long, or else for ever. Then never end."""
    if seconds:
        library.sleep(seconds)
    else:
        mutex = ctypes.create_string_buffer(128)
        library.pthread_mutex_init(mutex, None)
        library.pthread_mutex_lock(mutex)
        library.pthread_mutex_lock(mutex)  # a deadlock, which not even a signal ends


@task(timeout=TIMEOUT, on_failure=mourn)
def guilty(key: str, holds_gil: bool, seconds: int | None):
    ledger.record("guilty", key)
    _block(ctypes.PyDLL(None) if holds_gil else ctypes.CDLL(None), seconds)
    while True:
        time.sleep(0.02)


@task(timeout=TIMEOUT, on_failure=mourn)
async def guilty_async(key: str, seconds: int | None):
    ledger.record("guilty", key)
    _block(ctypes.CDLL(None), seconds)
    await asyncio.Event().wait()


@task(timeout=TIMEOUT)
def healthy(key: str):
    _do(key, 0.5)


@task(timeout=TIMEOUT)
async def healthy_async(key: str):
    with ledger.run(key, id=current_job().id):
        for _ in range(5):
            await asyncio.sleep(0.1)


@task(unique=True)
def unique(name: int):
    _do(current_job().id, 0.005, unique=name)


def _attempt(key, seconds, fails, **data):
    """One that `fails` does so at its first attempt."""
    attempt = current_job().attempt
    _do(f"{key}/{attempt}", seconds, **data)
    if fails and attempt == 1:
        raise Planned


@task(debounce=DEBOUNCE, key="{document}", retries=1, backoff=1)
def debounced(document: int, version: int, key: str, seconds: float, fails: bool):
    _attempt(key, seconds, fails, document=document, version=version)
    ledger.record("saved", document, version=version)


@task(debounce=DEBOUNCE, concurrency=1, key="{document}", retries=1, backoff=1)
def debounced_in_line(document: int, version: int, key: str, seconds: float, fails: bool):
    """Its calls also wait at a gate, where one that is retried comes behind newer ones."""
    debounced(document, version, key, seconds, fails)


@task(concurrency=CONCURRENCY, key="{gate}", retries=1, backoff=0.1)
def crowded(key: str, fails: bool, gate: int):
    _attempt(key, 0.05, fails, crowd=gate)


@task(concurrency=CONCURRENCY, key="{gate}", retries=1, backoff=0.1)
async def crowded_async(key: str, fails: bool, gate: str):
    """It must keep its place for as long as another job blocks its event loop."""
    attempt = current_job().attempt
    with ledger.run(f"{key}/{attempt}", id=current_job().id, crowd=gate):
        await asyncio.sleep(0.05)
    if fails and attempt == 1:
        raise Planned


@task(rate_limit=f"{RATE}/{WINDOW}s", key="{gate}", retries=1, backoff=0.1)
def metered(key: str, fails: bool, gate: int):
    _attempt(key, 0, fails, meter=gate)


@task
def link(key: str, size: int, after: list[str], expected: str | list[str] | None) -> str:
    """A step of a workflow, which must see what the steps `after` returned."""
    entered = time.time()
    previous = describe(current_job().previous)
    _do(key, after=after, expected=expected, previous=previous, entered=entered)
    return key.ljust(size)


@task
def idempotent(key: str):
    _do(key, idempotent=True)


@task
def approved(key: str, timeout: float | None):
    """Its work is owed under the name of its notification's value."""
    job = current_job()
    job.sleep("first", 0.05)
    _do(job.wait_for("approval", timeout))


@task(batch=20, batch_wait=0.2, retries=2, backoff=0.1)
def batched(keys: list[str]):
    for key in keys:
        with ledger.run(key, id=key):
            pass


@task(fair=True, key="{tenant}", limits=[Limit("partner", concurrency=CONCURRENCY)], retries=1)
def taking_turns(key: str, fails: bool, tenant: int):
    _attempt(key, 0.01, fails, crowd="partner")


@task(throws=Planned)
def member(key: str, fails: bool) -> str:
    _do(key)
    if fails:
        raise Planned
    return key


@task
def summary(key: str, after: list[str], expected: list[str]):
    entered = time.time()
    previous = [getattr(each, "type", each) for each in current_job().previous]
    _do(key, after=after, expected=expected, previous=previous, entered=entered)


@task(every=TICK)
def tick():
    _do(current_job().id, tick=True)
