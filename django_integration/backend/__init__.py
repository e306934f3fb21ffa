"""A backend for `django.tasks`, from Django 6.0. Each of its tasks is one of ours underneath.

definitions   gives each of Django's tasks a task of ours
attempts      runs one, with its context and signals
results       reads a job as a `TaskResult`
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from django.apps import apps
from django.core import checks
from django.tasks import task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTaskBackend, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone

from django_integration.backend import definitions, results
from django_integration.backend.results import AnyResult, AnyTask, DjangoTaskMeta
from redis_tasks import NotTracked, get_job
from redis_tasks.app.application import current_app
from redis_tasks.config.options import SEND_VALIDATORS
from redis_tasks.protocol import message
from redis_tasks.utils import validators
from redis_tasks.utils.clock import now_ms

RESULT_TTL = 86_400.0


class RedisBackend(BaseTaskBackend):
    task_class = definitions.RedisTask
    supports_async_task = supports_defer = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        try:
            self._given = validators.read_all(
                self.options, {"result_ttl": SEND_VALIDATORS["result_ttl"]}
            )
        except ValueError as error:
            advice = "The connection and other defaults are set in REDIS_TASKS."
            reason = str(error).rstrip(".")
            raise InvalidTaskBackend(f"TASKS[{alias!r}]['OPTIONS']: {reason}. {advice}") from None

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        if apps.is_installed("django_integration"):
            return []
        message = f"TASKS[{self.alias!r}] has no worker and no outbox."
        hint = 'Add "django_integration" to INSTALLED_APPS, and migrate.'
        return [checks.Error(message, hint, id="redis_tasks.E003")]

    def validate_task(self, task: AnyTask) -> None:
        super().validate_task(task)
        definitions.define(task)  # Django calls this at decoration, so in a worker too

    def enqueue(self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> AnyResult:
        self.validate_task(task)
        app, ours = current_app(), definitions.native_task_for(task)
        meta = DjangoTaskMeta(self.alias, timezone.now(), task.run_after)
        ttl = {**app.settings.task_defaults, **self._given, **ours.spec.declared}
        options = {
            "queue": task.queue_name,
            "priority": int(task.priority),
            "eta": task.run_after and results.aware(task.run_after),
            "result_ttl": ttl.get("result_ttl", RESULT_TTL),
            "meta": meta.as_meta(),
        }
        args, kwargs = results.as_json([args, kwargs])
        call = ours.with_options(options).prepare(*args, **kwargs)
        job = call.plan.build(call.args, now_ms(), message.random_token(), call.carried)
        if call.plan.tracked:
            job = job.rerouted(keep=True)  # `get_result` needs the task and its arguments
        result = results.describe(task, message.decode(job.body))
        announce = partial(task_enqueued.send, type(self), task_result=result)
        if app.transport.runs_jobs:
            announce()  # this signal must come before `task_started`
            app.send((job,), call.plan.options)
            if call.plan.tracked:
                result.refresh()
        else:
            app.send((job,), call.plan.options)
            announce()
        return result

    async def aenqueue(
        self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> AnyResult:
        return await current_app().framework.offload(partial(self.enqueue, task, args, kwargs))

    def get_result(self, result_id: str) -> AnyResult:
        try:
            job_id = get_job(result_id).id
        except NotTracked:
            raise TaskResultDoesNotExist(result_id) from None
        app = current_app()
        record = app.transport.store(message.queue_of(job_id)).fields(f"job:{job_id}")
        pending = app.transactions.pending(job_id)
        if not (body := record.get("job") or (pending and pending.body)):
            raise TaskResultDoesNotExist(result_id)
        job = message.decode(body)
        if not (task := definitions.find(job.task)):
            raise TaskResultDoesNotExist(f"{result_id}: no task is named {job.task!r} here")
        return results.from_record(task, job, record)

    async def aget_result(self, result_id: str) -> AnyResult:
        return await current_app().framework.offload(partial(self.get_result, result_id))


def adopt_tasks_of_other_backends() -> None:
    """`using(backend=...)` can send any task here, so a worker must know them all."""
    if any(isinstance(backend, RedisBackend) for backend in task_backends.all()):
        definitions.define_all_imported()
