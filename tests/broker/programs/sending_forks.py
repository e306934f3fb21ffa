import os

from shop.tasks import work

from tests.support import ledger


def send_some(name):
    for n in range(50):
        ledger.record("id", work.delay(f"{name}-{n}").id)


send_some("before")
for fork in range(3):
    if not os.fork():
        try:
            send_some(fork)
        finally:
            os._exit(0)
send_some("parent")
[os.wait() for _ in range(3)]
send_some("after")
