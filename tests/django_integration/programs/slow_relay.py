import atexit
import threading
import time

from django.db.backends.signals import connection_created

from tests.support import ledger

exiting = threading.Event()


def connect_slowly(**kwargs):
    if threading.current_thread().name.startswith("outbox"):
        atexit.register(exiting.set)
        ledger.record("connecting")
        exiting.wait()
        time.sleep(0.5)
        ledger.record("connected")


connection_created.connect(connect_slowly)
