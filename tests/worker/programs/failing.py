import asyncio
import sys

from redis_tasks import task
from tests.support import ledger


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")

    __repr__ = __str__


def misbehave(how):
    ledger.record("start", how)
    if how == "exit":
        sys.exit(3)
    raise {
        "error": ValueError("out of stock"),
        "unprintable": Unprintable(),
        "surrogate": ValueError("bad byte \udcff"),
        "interrupt": KeyboardInterrupt(),
        "cancelled": asyncio.CancelledError(),
    }[how]


@task
def fail(how: str):
    misbehave(how)


@task
async def fail_async(how: str):
    misbehave(how)
