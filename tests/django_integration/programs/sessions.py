from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.db.backends.signals import connection_created

from redis_tasks import task
from tests.support import ledger


def one(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def set_up(connection, **kwargs):
    one("SET lock_timeout = '7s'")


connection_created.connect(set_up)


@task
def look(key: str | int, then: str = "None"):
    pid = one("SELECT pg_backend_pid()")
    state = {
        "settings": one("SELECT array_agg(name || setting ORDER BY name) FROM pg_settings"),
        "custom": one("SELECT current_setting('shop.tenant', true)"),
        "role": one("SELECT current_user"),
        "temporary": one("SELECT to_regclass('scratch')::text"),
        "locks": one(f"SELECT count(*) FROM pg_locks WHERE objid = 42 AND pid = {pid}"),
        "channels": one("SELECT count(*) FROM pg_listening_channels()"),
        "prepared": one("SELECT count(*) FROM pg_prepared_statements"),
        "cursors": one("SELECT count(*) FROM pg_cursors"),
        "in transaction": int(connection.connection.info.transaction_status),
        "atomic": connection.in_atomic_block,
        "driver": repr(connection.connection.isolation_level),
        "lock timeout": one("SHOW lock_timeout"),
        "zone": one("SHOW timezone"),
    }
    eval(then)
    ledger.record("saw", key, session=pid, state=state)


@task
async def alook(key: str | int):
    await sync_to_async(look)(key)
