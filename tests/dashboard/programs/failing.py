from redis_tasks import chain, current_job, group, task
from tests.support import ledger


@task
def fail(kind: str = "ValueError", message: str = "no good", **more):
    raise type(kind, (Exception,), {})(message)


@task(retries=2, backoff=0.01)
def keep_failing(order: int):
    raise LookupError(f"try {current_job().attempt} found nothing")


@task(retries=1, backoff=600)
def fail_and_wait():
    raise OSError("not yet")


@task(result_ttl=60)
def count():
    current_job().report(done=3, total=10, message="counting")
    ledger.record("reported")
    ledger.pass_gate("never")


@task
def report(done: float, total: float | None):
    current_job().report(done=done, total=total)
    ledger.pass_gate("never")


@task(retries=5, backoff=0.01, result_ttl=600)
def succeed_at_last(order: int):
    if current_job().attempt < 3:
        raise LookupError(f"try {current_job().attempt} found nothing")
    return {"order": order, "api_key": "hunter2hunter2"}


@task(rate_limit="1/h")
def rationed(n: int): ...
