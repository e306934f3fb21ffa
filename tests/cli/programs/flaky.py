from redis_tasks import current_job, task
from tests.support import ledger


def fail_until_fixed(key, error):
    if not ledger.gate_is_open("fixed"):
        raise error
    ledger.record("end", key, attempt=current_job().attempt, id=current_job().id)


@task
def charge(key: str):
    fail_until_fixed(key, ValueError("card declined"))


@task(queue="mail")
def notify(key: str):
    fail_until_fixed(key, ConnectionError("no mail server"))
