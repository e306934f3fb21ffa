"""Tasks as an app that knows nothing of this package would write them, and some that do."""

import asyncio

import django
from django.contrib.auth.models import Group
from django.tasks import task

from redis_tasks import Snooze

order = []


class Declined(Exception):
    pass


@task
def echo(*args, **kwargs):
    return args, kwargs


@task(priority=3)
def record(value):
    order.append(value)


@task
def decline():
    raise Declined("no funds")


@task
async def adecline():
    raise Declined("no funds")


@task
def unserializable():
    return {1}


@task
def large():
    return "x" * 5000


@task(takes_context=True)
def introspect(context, number):
    mine = context.task_result
    stored = introspect.get_result(mine.id)
    return context.attempt, mine.id, mine.args, mine.status, stored.status, stored.attempts, number


@task(takes_context=True)
async def acount_groups(context):
    await asyncio.sleep(0)
    return context.attempt, await Group.objects.acount()


@task(takes_context=True)
def flaky(context, succeeds_at):
    if context.attempt < succeeds_at:
        raise ConnectionResetError(context.attempt)
    return len(context.task_result.errors)


@task(takes_context=True)
def snoozer(context):
    if context.attempt == 1:
        raise Snooze(60)


def undecorated():
    pass


if django.VERSION >= (6, 1):

    @task(retries=1, retry_on=ConnectionError, result_ttl=30, takes_context=True)
    def with_options(context):
        raise ConnectionResetError if context.attempt == 1 else KeyError
