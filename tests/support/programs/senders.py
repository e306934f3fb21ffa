import ctypes
import time

from shop.tasks import work

import redis_tasks
from redis_tasks import task
from tests.support import ledger


def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)


@task
def nothing():
    pass


def try_to_send(key, queue="default", padding=0):
    started = time.monotonic()
    try:
        work.using(queue=queue, meta={"padding": "x" * padding}).delay(key)
        error = None
    except redis_tasks.BrokerUnavailable as refusal:
        error = str(refusal)
    ledger.record("refused" if error else "accepted", key, error=error)
    return error, time.monotonic() - started


def keep_sending(queues, name="job"):
    number = 0
    while not ledger.gate_is_open("enough"):
        padding = 20_000 * (number % 4 == 3)  # large jobs are sent in another way
        try_to_send(f"{name}-{number}", queues[number % len(queues)], padding)
        number += 1
        time.sleep(0.005)
