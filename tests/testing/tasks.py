"""The app under test. `seen` records what its tasks did.

No task names a queue, which other tests in this process would then see listed.
"""

import asyncio
from uuid import UUID

from django.contrib.auth.models import Group

from redis_tasks import Failure, Snooze, current_job, task

seen = []


@task
def note(value=None):
    seen.append(value)
    return value


@task
def welcome(user: UUID, *, locale: str = "en"):
    seen.append((user, locale))


@task
async def anote(value=None):
    await asyncio.sleep(0)
    seen.append(value)


@task
def alarm(failure: Failure):
    seen.append((failure.task, failure.type))


@task(retries=2, backoff=3600, on_failure=alarm)
def flaky(succeeds_at: int):
    seen.append(attempt := current_job().attempt)
    if attempt < succeeds_at:
        raise ConnectionResetError("no answer")


@task(throws=KeyError)
def expectedly_fails():
    raise KeyError


@task
def fan_out(count: int):
    for number in range(count):
        note.delay(number)


@task
def snoozer(times: int):
    seen.append("tried")
    if len(seen) <= times:
        raise Snooze(600)


@task
def poll():
    poll.using(countdown=60).delay()


@task(result_ttl=60)
def double(number: int) -> tuple[int, int]:
    current_job().report(1, 1, "done")
    return number, number * 2


@task
def total():
    seen.append(current_job().previous)


@task(retries=1)
def resumable():
    job = current_job()
    job.step("first", seen.append, "step")
    seen.append(job.cursor)
    job.checkpoint(7)
    if job.attempt == 1:
        raise TimeoutError


@task(rate_limit="2/h")
def limited(value):
    seen.append(value)


@task(unique=True)
def once(value):
    seen.append(value)


@task
def copy_group(name: str):
    Group.objects.create(name=f"{Group.objects.get(name=name).name} copy")


@task
async def acopy_group(name: str):
    await Group.objects.acreate(name=f"{(await Group.objects.aget(name=name)).name} copy")
