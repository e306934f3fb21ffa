import contextlib
import ctypes
import socket
import time

from shop.tasks import hold_the_gil

from redis_tasks import task
from tests.support import ledger


def hang(how):
    ledger.record("stuck")
    if how == "gil":
        hold_the_gil(600)
    elif how == "native":
        ctypes.CDLL(None).sleep(600)
    elif how == "socket":
        ours, theirs = socket.socketpair()  # noqa: RUF059
        ours.recv(1)
    while True:
        with contextlib.suppress(BaseException):
            time.sleep(0.05)


@task(timeout=0.5)
def stuck(how: str):
    hang(how)


@task(timeout=0.5)
async def stuck_async(how: str):
    hang(how)
