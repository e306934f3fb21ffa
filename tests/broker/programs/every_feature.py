from shop.tasks import A, B, C

from redis_tasks import Failure, chain, current_job, group, task
from tests.support import ledger


@task(queue=A, result_ttl=600)
def add(n: int, gate: str | None = None) -> int:
    job = current_job()
    job.checkpoint(n)
    with ledger.run(f"add {n}"):
        gate and ledger.pass_gate(gate)
    job.report(done=1, total=1)
    before = job.previous or 0
    return job.cursor + (sum(before) if isinstance(before, list) else before)


@task(queue=B, unique=True)
def single():
    ledger.record("single")


@task(queue=B, debounce=0.2, key="all")
def settled(n: int):
    ledger.record("settled", n)


@task(queue=C, concurrency=1, rate_limit="20/s")
def limited(n: int):
    with ledger.run(f"limited {n}"):
        ledger.pass_gate("moved")


@task(queue=B)
def ranked(n: int):
    ledger.record("ranked", n)


@task(queue=A)
def alarm(failure: Failure):
    ledger.record("alarm", failure.type)


@task(queue=B, on_failure=alarm)
def failing():
    raise KeyError


@task(queue=C, every=0.5)
def beat():
    ledger.record("beat")
