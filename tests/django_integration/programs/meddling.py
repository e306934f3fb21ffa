from django.db import connection
from django.db.backends.signals import connection_created

from redis_tasks import task
from tests.support import ledger


def instrument(execute, *query):
    return execute(*query)


def on_connect(connection, **kwargs):
    if instrument not in connection.execute_wrappers:
        connection.execute_wrappers.append(instrument)


connection_created.connect(on_connect)


@task
def meddle(statement: str):
    exec(f"from django.db import connections; {statement}")


@task
def look():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")
    state = [
        connection.alias,
        connection.force_debug_cursor,
        hasattr(connection, "shard"),
        [getattr(each, "__name__", "") for each in connection.execute_wrappers],
    ]
    ledger.record("saw", state=state, raw=id(connection.connection))
