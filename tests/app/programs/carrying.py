import logging
from contextvars import ContextVar

from redis_tasks import Failure, Retry, chain, current_job, task
from tests.support import ledger

request_id = ContextVar("request_id", default="none")


def look(key):
    ledger.record("saw", key, request_id=repr(request_id.get()))


@task
def plain(key: str):
    look(key)


@task
async def coroutine(key: str):
    look(key)
    await plain.adelay("sent by a coroutine")


@task
def report(failure: Failure):
    look("on_failure")


@task(retries=1, backoff=0, on_failure=report)
def fail_twice():
    if current_job().attempt == 1:
        request_id.set("changed")
        raise Retry
    look("retry")
    plain.delay("sent by a job")
    raise ValueError


def send_everything():
    chain(plain.prepare("first step"), coroutine.prepare("second step")).delay()
    fail_twice.delay()


def record_errors(record):
    if record.levelno == logging.ERROR:
        look("log line")
    return True


logging.getLogger("redis_tasks").addFilter(record_errors)
