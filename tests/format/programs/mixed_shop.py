"""The app that two releases serve together. Most of its jobs can't finish until "go" is open."""

import asyncio
import os
import time

import redis_tasks
from redis_tasks import (
    Failure,
    Retry,
    admin,
    chain,
    current_job,
    enqueue_many,
    get_job,
    group,
    task,
)
from tests.support import ledger

ledger.record("loaded", code=os.path.dirname(os.path.dirname(redis_tasks.__file__)))

SIZES = {"small": 10, "large": 1_000_000}


def done(key, **data):
    ledger.record("done", key, **data)


def hold(key):
    ledger.record("held", key)
    ledger.pass_gate("go")


@task
def plain(key: str):
    done(key)


@task
async def awaiting(key: str):
    ledger.record("held", key)
    while not ledger.gate_is_open("go"):
        await asyncio.sleep(0.02)
    done(key)


@task(retries=10_000)
def retried(key: str):
    if current_job().attempt == 1 or not ledger.gate_is_open("go"):
        ledger.record("failed", key)
        raise Retry(countdown=0.2)
    done(key)


@task
def resumable(key: str):
    job = current_job()
    saved = job.step("first", lambda: done(f"{key} step") or "saved")
    if not job.cursor:
        done(f"{key} checkpoint")
        job.checkpoint(7)
    hold(key)
    done(key, saved=saved, cursor=job.cursor)


@task(result_ttl=3600)
def tracked(key: str) -> str:
    current_job().report(1, 2, "half")
    hold(key)
    done(key)
    return key


@task(unique=True, result_ttl=3600)
def unique(key: str) -> str:
    done(key)
    return key


@task(debounce=0.3, key="{key}")
def debounced(key: str, value: str):
    hold(key)
    done(key, value=value)


@task(concurrency=1)
def single(key: str):
    hold(key)
    began = time.time()
    time.sleep(0.02)
    done(key)
    ledger.record("single", key, began=began)


@task(rate_limit="3/s")
def metered(key: str):
    ledger.record("metered", key)
    done(key)


@task(queue="other")
def alarm(failure: Failure):
    done(f"{failure.args['key']} alarm", type=failure.type)


@task(on_failure=alarm)
def failing(key: str):
    if not ledger.gate_is_open("mended"):
        raise ConnectionError("refused")
    done(key)


@task(result_ttl=3600)
def endless(key: str):
    ledger.record("held", key)
    ledger.pass_gate("never")


@task
def produce(key: str, size: int) -> str:
    done(key)
    return "x" * size


@task
def measure(key: str) -> int:
    hold(key)
    size = current_job().previous.count("x")
    done(key, size=size)
    return size


@task(result_ttl=3600)
def gather(key: str) -> list[int] | None:
    done(key)
    return current_job().previous


@task(every=0.5)
def tick():
    ledger.record("tick", current_job().id)


def send_everything(tag):
    """Return what each "done" event must hold, and the result that each job must have."""
    owed, results = {}, {}

    def key(name, **data):
        owed[f"{tag} {name}"] = data
        return f"{tag} {name}"

    enqueue_many(plain.prepare(key(f"plain {n}")) for n in range(20))
    plain.using(countdown=0.5).delay(key("delayed"))
    plain.using(priority=5).delay(key("priority"))
    awaiting.delay(key("awaiting"))
    retried.delay(key("retried"))
    key("resumable step"), key("resumable checkpoint")
    resumable.delay(key("resumable", saved="saved", cursor=7))
    results[tracked.delay(key("tracked")).id] = f"{tag} tracked"
    for n in range(3):
        single.delay(key(f"single {n}"))
        metered.delay(key(f"metered {n}"))
    key("failing alarm", type="ConnectionError")
    job = chain(failing.prepare(key("failing")), gather.prepare(key("resumed"))).delay()
    results[job.id] = None
    for name, size in SIZES.items():
        members = [
            measure.using(queue=queue).prepare(key(f"{name} {n}", size=size))
            for n, queue in enumerate(["default", "default", "other", "other"])
        ]
        last = gather.using(queue="other").prepare(key(f"{name} last"))
        job = chain(produce.prepare(key(name), size), group(members, then=last)).delay()
        results[job.id] = [size] * len(members)
    return owed, results
