import os
import time

import celery
from celery import Celery, signals

import redis_tasks.celery
from tests.support import ledger

celery_app = Celery("shop")
celery_app.conf.update(globals()["CONF"])
redis_tasks.celery.adopt(celery_app)


@celery_app.task
def add(a, b):
    return a + b


@celery.shared_task(bind=True)
def run(self, key, seconds=0, gate=None):
    with ledger.run(key, queue=self.request.delivery_info.get("routing_key")):
        if gate:
            ledger.pass_gate(gate)
        time.sleep(seconds)


@celery_app.task
def crash(key):
    ledger.record("crashing", key)
    os.kill(os.getpid(), 9)


@celery_app.task
def errback(request, error, traceback):
    ledger.record("errback", type(error).__name__)


@signals.task_failure.connect
def on_failure(exception, **_):
    ledger.record("task_failure", type(exception).__name__)


@signals.task_revoked.connect
def on_revoked(request, terminated, expired, **_):
    ledger.record("task_revoked", request.args[0], terminated=terminated, expired=expired)


def outcome(result):
    """Wait for a result, and return its state, and its value or the name of its exception."""
    value = result.get(timeout=30, propagate=False)
    return result.state, type(value).__name__ if isinstance(value, BaseException) else value
