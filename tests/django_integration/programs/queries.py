from shop.tasks import Error, atomic, execute, in_thread, roll_back

from redis_tasks import task
from tests.support import ledger


@task
def query(key: str, sql: str):
    with ledger.run(key):
        execute(sql)


@task
async def aquery(key: str, sql: str, times: int = 1):
    def stubbornly():
        for _ in range(times):
            try:
                execute(sql)
            except Error:
                ledger.record("swallowed")

    with ledger.run(key):
        await in_thread(stubbornly)()


@task
def tidy(key: str, sql: str, then: str):
    try:
        execute(sql)
    finally:
        roll_back()
        execute(then)
        ledger.record("tidied", key)


@task
def untidy(key: str, sql: str):
    with ledger.run(key), atomic():
        try:
            execute(sql)
        finally:
            execute("SELECT 1")
