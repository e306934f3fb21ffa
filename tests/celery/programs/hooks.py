import time
from contextvars import ContextVar

from billiard.process import current_process
from celery import bootsteps, signals
from celery.exceptions import SoftTimeLimitExceeded
from celery.worker.request import Request
from shop.tasks import celery_app

from tests.support import ledger

variable = ContextVar("variable", default="unset")


def recording(name):
    def hook(self, *args, **kwargs):
        ledger.record("hook", name)
        return getattr(Request, name)(self, *args, **kwargs)

    return hook


HOOKS = "on_accepted", "on_timeout", "on_success", "on_failure", "on_retry"
Recording = type("Recording", (Request,), {name: recording(name) for name in HOOKS})


@celery_app.task(bind=True, Request=Recording, soft_time_limit=1)
def hooked(self):
    try:
        time.sleep(0 if self.request.retries else 30)
    except SoftTimeLimitExceeded:
        raise self.retry(countdown=0) from None


@signals.worker_process_init.connect
def set_variable(**_):
    variable.set("set")


@celery_app.task
def look():
    ledger.record("saw", current_process().index, variable=variable.get())
    ledger.pass_gate("never")


class Connect(bootsteps.Step):
    def __init__(self, parent, **options):
        ledger.record("step created")


class Serve(bootsteps.StartStopStep):
    pass


celery_app.steps["worker"] |= {Connect, Serve}
