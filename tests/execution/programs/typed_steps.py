from dataclasses import dataclass

from redis_tasks import current_job, task
from tests.support import ledger


@dataclass
class Receipt:
    cents: int


def charge(cents) -> Receipt:
    ledger.record("charged")
    return Receipt(cents)


def mislabelled() -> str:
    return 1


@task(retries=1, backoff=0)
def pay():
    job = current_job()
    ledger.record("got", repr([job.step("pay", charge, 5), job.step("odd", mislabelled)]))
    raise ValueError
