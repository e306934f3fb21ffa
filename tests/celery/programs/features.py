import time

from celery import Task
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded
from shop.tasks import celery_app

from tests.support import ledger


class Audited(Task):
    def on_retry(self, error, *_):
        ledger.record("on_retry", str(error))

    def on_success(self, value, *_):
        ledger.record("on_success", value)


@celery_app.task(bind=True, base=Audited, autoretry_for=(OSError,), default_retry_delay=0.05)
def flaky(self):
    if self.request.retries < 2:
        raise OSError(f"try {self.request.retries}")
    return self.request.retries


@celery_app.task
def echo(*args, **kwargs):
    return repr((args, kwargs))


@celery_app.task(throws=(KeyError,))
def charge(user_id, password, expected=False):
    if expected:
        raise KeyError(user_id)
    if not ledger.gate_is_open("mended"):
        raise ValueError("declined")
    return "charged"


@celery_app.task
def ignored():
    raise Ignore


@celery_app.task(bind=True, acks_late=True)
def rejected(self, requeue):
    if self.request.delivery_info["redelivered"]:
        return "again"
    raise Reject("no", requeue=requeue)


@celery_app.task(soft_time_limit=0.2)
def tidy():
    try:
        for _ in range(600):
            time.sleep(0.05)
    except SoftTimeLimitExceeded:
        return "tidied"


@celery_app.task(time_limit=0.2)
def stubborn():
    while True:
        try:
            time.sleep(30)
        except Exception:
            ledger.record("swallowed")


@celery_app.task(rate_limit="5/s")
def limited():
    ledger.record("limited")
