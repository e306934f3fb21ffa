"""One attempt at one of Django's tasks, in a worker: its context, its history and its signals."""

import inspect
from asyncio import CancelledError
from collections.abc import Callable
from functools import partial
from typing import Any

from django.tasks import TaskContext, TaskResultStatus, task_backends
from django.tasks.signals import task_finished, task_started
from django.utils import timezone

from django_integration.backend import results
from django_integration.backend.results import AnyResult, AnyTask, History
from redis_tasks import Snooze
from redis_tasks.app.application import current_app
from redis_tasks.errors import Requeue
from redis_tasks.execution import transitions
from redis_tasks.execution.attempt import current_attempt
from redis_tasks.execution.checkpoints import CheckpointStore
from redis_tasks.tasks.results import write_result


def runner(task: AnyTask) -> Callable[..., Any]:
    """It takes any arguments, as Django keeps the positional ones apart and checks none."""

    def run(*args: Any, **kwargs: Any) -> Any:
        attempt = DjangoAttempt(task)
        context = attempt.begin()
        try:
            value = attempt.checked(task.func(*context, *args, **kwargs))
        except BaseException as error:
            attempt.fail(error)
            raise
        attempt.succeed(value)
        return value

    async def arun(*args: Any, **kwargs: Any) -> Any:
        attempt, offload = DjangoAttempt(task), current_app().framework.offload
        context = await offload(attempt.begin)
        try:
            value = attempt.checked(await task.func(*context, *args, **kwargs))
        except BaseException as error:
            await offload(partial(attempt.fail, error))
            raise
        await offload(partial(attempt.succeed, value))
        return value

    return arun if inspect.iscoroutinefunction(task.func) else run


class DjangoAttempt:
    """A receiver's exception is logged by Django, and doesn't change what becomes of the job."""

    def __init__(self, task: AnyTask) -> None:
        run = current_attempt.get()
        assert run is not None
        self._task, self._run = task, run
        self._record = CheckpointStore(run, "job") if run.control.ttl else None
        self._history = History()

    def begin(self) -> list[Any]:
        """Returns what goes before the arguments."""
        if self._record:
            self._history = History.read(self._record.load("history"))
        history = self._history
        history.workers += [""] * (
            self._run.history.attempt - 1 - len(history.workers)
        )  # untracked
        history.workers.append(self._run.host.name)
        history.last_start, history.explained = timezone.now(), False
        history.first_start = history.first_start or history.last_start
        self._save()
        result = self._announce(task_started, TaskResultStatus.RUNNING)
        return [TaskContext(task_result=result)] if self._task.takes_context else []

    def checked(self, value: Any) -> Any:
        """Refuses now what would be refused after `task_finished` had told of a success."""
        value, name = results.as_json(value), self._task.module_path
        if self._record:
            write_result(value, current_app().settings.max_payload, f"the result of {name}")
        return value

    def succeed(self, value: Any) -> None:
        self._run.returned, self._run.result = True, value  # a timeout is too late from here
        self._announce(task_finished, TaskResultStatus.SUCCESSFUL, value)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, CancelledError) and self._run.interrupt:
            error = self._run.interrupt().with_traceback(error.__traceback__)
        if isinstance(error, Requeue | Snooze):
            return
        self._history.add_error(type(error), transitions.describe(error).traceback)
        self._history.explained = not transitions.will_retry(self._run, error)
        self._save()
        if self._history.explained:
            self._announce(task_finished, TaskResultStatus.FAILED)

    def _save(self) -> None:
        if self._record:
            self._record.save("history", self._history.write())

    def _announce(self, signal: Any, status: TaskResultStatus, value: Any = None) -> AnyResult:
        ended = None if status is TaskResultStatus.RUNNING else timezone.now()
        result = results.describe(self._task, self._run.job, status, self._history, ended, value)
        alias = result.backend if result.backend in task_backends.settings else self._task.backend
        signal.send_robust(type(task_backends[alias]), task_result=result)
        return result
