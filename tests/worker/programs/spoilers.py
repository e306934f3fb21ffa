import asyncio
import threading
import time

from redis_tasks import task
from tests.support import ledger

local = threading.local()


@task
def leave_a_loop(fail: bool):
    ledger.record("spoiler")
    asyncio._set_running_loop(asyncio.new_event_loop())
    if fail:
        raise ValueError("the real error")


@task
def playwright(fail: bool):
    from playwright.sync_api import sync_playwright

    ledger.record("spoiler")
    local.browser = sync_playwright().start()
    if fail:
        raise ValueError("the real error")


@task(timeout=0.2)
def leave_a_mark(fail: bool):
    local.mark = True
    while not fail:
        time.sleep(0.02)
    raise ValueError


@task
def query(key: int):
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")
    ledger.record("query", key, clean=not vars(local))
