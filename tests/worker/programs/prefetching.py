import os
import signal

import config
import redis

from redis_tasks import task
from tests.support import ledger

client = redis.Redis.from_url(config.REDIS_TASKS["URL"])


@task
def first(turn: int, then: str):
    if ledger.gate_is_open("rerun"):
        return
    prefetched = not client.llen("{rt:default}:ready")
    ledger.record("first", turn, prefetched=prefetched)
    if prefetched and then == "freeze":
        os.kill(os.getppid(), signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
    elif prefetched:
        ledger.pass_gate("go")


@task
def behind(turn: int, number: int):
    ledger.record(f"behind {turn}", number)
