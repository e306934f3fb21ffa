from django.db import transaction

from redis_tasks import current_job, task
from tests.support import ledger


@task(retries=1, backoff=0)
def walk():
    job = current_job()
    ledger.record("cursor", str(job.cursor))
    if job.attempt == 1:
        with transaction.atomic():
            job.checkpoint("committed")
        with transaction.atomic():
            job.checkpoint("rolled back")
            raise ConnectionError
