import asyncio
import os
import time

from django.db import transaction
from django.tasks import default_task_backend, task
from django.tasks.signals import task_finished

from tests.support import ledger


def on_finished(task_result, **kwargs):
    ledger.record("finished", task_result.id, status=task_result.status)


task_finished.connect(on_finished)


@task(queue_name="mail", takes_context=True)
def gated(context, key):
    with ledger.run(key, attempt=context.attempt):
        ledger.pass_gate(key)
    return key


@task(backend="inline")
def foreign():
    return os.getpid()


@task
def stuck():
    while True:
        time.sleep(0.02)


@task
async def astuck():
    await asyncio.sleep(600)


def look(result_id):
    found = default_task_backend.get_result(result_id)
    return {
        "status": found.status,
        "workers": found.worker_ids,
        "errors": [error.exception_class.__name__ for error in found.errors],
        "value": found.return_value if found.status == "SUCCESSFUL" else None,
    }
