import ctypes
import os
import resource
import signal

from shop.tasks import work

from redis_tasks import enqueue_many, task
from tests.support import ledger


def kill(how):
    ledger.record("poison")
    if how == "segfault":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    elif how == "worker":
        os.kill(os.getppid(), signal.SIGKILL)
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


@task(retries=10)
def poison(how: str):
    kill(how)


@task
async def poison_async(how: str):
    kill(how)


def send_among_20(call, seconds):
    good = [work.prepare(n, seconds=seconds) for n in range(20)]
    return enqueue_many([*good[:3], call, *good[3:]])[3]
