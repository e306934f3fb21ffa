"""The app whose jobs are in the fixtures. They were stored while the gate "later" was shut."""

import dataclasses
import enum
import os
import signal
from datetime import UTC, date, datetime, timedelta
from datetime import time as clock
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

from redis_tasks import Failure, admin, chain, current_job, get_job, group, task
from tests.support import ledger


@dataclasses.dataclass
class Cat:
    born: date


@dataclasses.dataclass
class Dog:
    born: date


class Size(enum.Enum):
    LARGE = "large"


PLAIN = [
    None,
    True,
    1.5,
    float("inf"),
    2**70,
    "é",
    b"\xff",
    Decimal("1.50"),
    UUID(int=1),
    date(2030, 1, 2),
    clock(3, 4, 5),
    timedelta(1, 30),
    datetime(2030, 1, 2, tzinfo=UTC),
    datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
    (1, [2]),
    {1},
    frozenset({2}),
    {1: "one"},
    {"$uuid": "only text"},
]
TYPED = (Dog(date(2030, 1, 2)), Size.LARGE, (1, 2), {"more": Decimal(3)})


def ran(key, **data):
    if ledger.gate_is_open("later"):
        ledger.record("ran", key, **data)
    return ledger.gate_is_open("later")


@task
def plain(values):
    ran("plain", intact=repr(values) == repr(PLAIN))


@task
def typed(pet: Cat | Dog, /, size: Size, *rest: int, **named: Decimal):
    ran("typed", intact=(pet, size, rest, named) == TYPED)


@task
def simple(key: str) -> str:
    job = current_job()
    ran(key, meta=repr(job.meta), last=job.is_last_attempt, previous=job.previous)
    return key


@task(unique=True)
def unique():
    ran("unique")


@task(debounce=60, key="all")
def debounced(key: str):
    ran(key)


@task(concurrency=1, rate_limit="100/s")
def limited(key: str):
    ran(key)


@task(queue="alarms")
def alarm(failure: Failure):
    ran(f"alarm for {failure.args['key']}", type=failure.type)


@task(on_failure=alarm)
def failing(key: str):
    if not ran(key):
        raise ConnectionError("refused")


@task(retries=1, backoff=60)
def resumable():
    job = current_job()
    saved = job.step("first", ledger.gate_is_open, "later")
    if not ran("resumable", attempt=job.attempt, cursor=repr(job.cursor), step=saved):
        job.checkpoint(date(2030, 1, 2))
        raise ConnectionError


@task
def held():
    if not ran("held"):
        ledger.pass_gate("never")


@task(queue="poison")
def suspect():
    if not ran("suspect"):
        if current_job().step("count", lambda: os.getpid()) != os.getpid():
            admin.pause("poison")
        os.kill(os.getpid(), signal.SIGKILL)


@task(result_ttl=3600)
def finished() -> Cat:
    current_job().report(1, 2, "half")
    return Cat(date(2030, 1, 2))
