import asyncio

from asgiref.sync import sync_to_async
from django.db import connection
from django_tenants.utils import schema_context, tenant_context
from shop.models import Tenant

from redis_tasks import Failure, Retry, chain, current_job, task
from tests.support import ledger


def schema():
    with connection.cursor() as cursor:
        cursor.execute("SELECT current_schema()")
        return cursor.fetchone()[0]


def inside(name):
    return tenant_context(Tenant.objects.get(schema_name=name))


@task
def look(key: str):
    ledger.record("saw", key, schema=schema(), name=getattr(connection.tenant, "name", None))


@task
def wander(name: str, then_query: bool):
    connection.set_schema(name)
    if then_query:
        schema()


@task
def report(failure: Failure):
    look("on_failure")


@task(retries=1, backoff=0, on_failure=report)
def fail_twice():
    if current_job().attempt == 1:
        raise Retry
    look("retry")
    look.delay("sent by a job")
    raise ValueError


@task
async def look_from_a_coroutine():
    await sync_to_async(look)("sync_to_async")
    await asyncio.to_thread(look, "to_thread")
    await look.adelay("adelay")
    look.delay("delay on the loop")


@task(unique=True)
def refresh():
    look("unique")


def send_everything():
    chain(look.prepare("first step"), look.prepare("second step")).delay()
    fail_twice.delay()
    look_from_a_coroutine.delay()


async def async_view():
    look.delay("async view")
    await asyncio.to_thread(look.delay, "a thread of the view")


def create_tenants():
    for name in "ab":
        Tenant(schema_name=name, name=name.upper()).save(verbosity=0)
    with schema_context("a"):
        assert schema() == "a"
