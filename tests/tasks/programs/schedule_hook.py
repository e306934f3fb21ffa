from django.db import connection

from redis_tasks import current_job, task
from tests.support import ledger


class Ask:
    def before_send(self, task, queue, meta):
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid()")
            meta["session"] = cursor.fetchone()[0]


@task(every=0.5)
def beat():
    session = current_job().meta["session"]
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(%s)", [session])
    ledger.record("beat", session)
