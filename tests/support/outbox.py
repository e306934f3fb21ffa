"""What the tests of Django and Flask share."""

import json
from concurrent.futures import ThreadPoolExecutor

from django.db import connections, transaction

from django_integration.adapter import app as django_app
from django_integration.db.outbox_database import DjangoDatabase
from redis_tasks import enqueue_many, task
from redis_tasks.outbox.relay import STALE_AFTER, relay_service
from redis_tasks.protocol.outbox import TABLE

PSYCOPG2 = "import sys; sys.modules['psycopg'] = None"  # in config.py, it hides psycopg 3


@task
def note(key: str | int) -> None:
    pass


def sent(server, queue="default"):
    """The `key` of each job that is ready, first sent first."""
    bodies = server.client.lrange(f"{{rt:{queue}}}:ready", 0, -1)
    return [json.loads(body)["args"]["key"] for body in reversed(bodies)]


def sql(statement, alias="default"):
    with connections[alias].cursor() as cursor:
        cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else None


def rows(alias="default"):
    return sql(f"SELECT count(*) FROM {TABLE}", alias)[0][0]


def age(seconds=STALE_AFTER):
    """The statement that makes the outbox's rows this much older."""
    return f"UPDATE {TABLE} SET sent_at = sent_at - {int(seconds * 1e6)}"


def leave_behind(*calls, alias="default"):
    """Commit these, as a process does that dies before its hooks run."""
    with transaction.atomic(using=alias):
        enqueue_many(calls)
        transaction.get_connection(alias).run_on_commit.clear()


def relay_once(alias="default"):
    """One round of a worker's relay, which has a thread of its own."""
    with ThreadPoolExecutor() as thread:
        thread.submit(relay_service(DjangoDatabase(alias), django_app.broker).run_once).result()
