import asyncio
import ctypes
import logging
import os
import signal
import time

import sentry_sdk

from redis_tasks import Retry, Snooze, current_job, task
from tests.support import ledger

SHARED_ERROR = ValueError("shared")


def mark(who):
    sentry_sdk.set_tag(who, "yes")
    sentry_sdk.set_user({"id": who})
    sentry_sdk.add_breadcrumb(category="shop", message=who)


def decline(number):
    reason = "card declined"
    raise ValueError(reason)


@task(retries=1, backoff=0.01)
def charge(who: str, card: str = "", pin: int = 0):
    mark(who)
    decline({"card": card})


@task
def meet(who: str):
    mark(who)
    ledger.record("met", who)
    ledger.pass_gate("go")
    raise SHARED_ERROR if who.startswith("same") else ValueError("equal")


@task
async def ameet(who: str):
    mark(who)
    ledger.record("met", who)
    while not ledger.gate_is_open("go"):
        await asyncio.sleep(0.02)
    raise ValueError("equal")


@task
def complain(card: str):
    logging.getLogger("shop").error("odd card", stack_info=True)
    sentry_sdk.capture_message("very odd card")


@task(throws=(KeyError,))
def expected():
    raise KeyError


@task(retries=1)
def hesitate():
    ledger.record("hesitated")
    if current_job().attempt == 1:
        raise Retry(countdown=0)
    raise Snooze(3600)


@task
def crash(card: str):
    os.kill(os.getpid(), signal.SIGKILL)


@task(timeout=0.2)
def slow():
    while True:
        time.sleep(0.02)


@task(timeout=0.2)
def stuck(card: str):
    ctypes.CDLL(None).sleep(600)


@task
def note(*_):
    ledger.record("trace", current_job().task, id=sentry_sdk.get_traceparent()[:32])


@task
def alarm(failure):
    note()


@task(on_failure=alarm)
def delegate(card: str):
    charge.using(queue="elsewhere").delay("nobody", card)
    charge.using(countdown=3600).delay("nobody", card)
    note.delay()
    raise ValueError("delegated")
