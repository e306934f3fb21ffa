from redis_tasks import JobFailed, current_job, task
from tests.support import ledger


@task(result_ttl=60, retries=1, backoff=0.05, throws=KeyError)
def charge(expected: bool = False) -> str:
    if expected:
        raise KeyError("card")
    if not ledger.gate_is_open("fixed"):
        raise ConnectionError(f"refused on attempt {current_job().attempt}")
    return "paid"


@task(result_ttl=60)
def liar() -> int:
    return "text"


def failure(job):
    try:
        job.result(30)
    except JobFailed as error:
        return error.type, error.message, job.status()
