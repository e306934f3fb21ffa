import time

from shop.tasks import writing

from redis_tasks import chain, current_job, get_job, group, task
from tests.support import ledger


@task(result_ttl=60)
def double(n: int) -> int:
    return 2 * n


@task(result_ttl=60, queue="other")
def total() -> int:
    return sum(current_job().previous)


@task(unique=True, result_ttl=60)
def refresh(key: str) -> str:
    ledger.record("refreshed", key)
    return key


def effect(name):
    ledger.record("effect", name)


@task(retries=1, backoff=0.01)
def fail_in_a_transaction():
    job = current_job()
    ledger.record("cursor", job.cursor or "none")
    with writing():
        job.step("kept", effect, "kept")
        job.checkpoint("kept")
    with writing():
        job.step("undone", effect, "undone")
        job.checkpoint("undone")
        if job.attempt == 1:
            raise ValueError


@task
def stop_in_a_transaction():
    job = current_job()
    with ledger.run(job.cursor or "first"):
        if not job.cursor:
            with writing():
                while not job.stopping:
                    time.sleep(0.01)
                job.checkpoint("inside")
                ledger.record("went on")
            job.checkpoint("outside")
