"""Runs one attempt at one of Django's tasks, with Django's context, history and signals."""

import inspect
from collections.abc import Callable
from typing import Any

from django.tasks import TaskContext, TaskResultStatus, task_backends
from django.tasks.signals import task_finished, task_started
from django.utils import timezone

from django_integration.backend import results
from django_integration.backend.results import AnyResult, AnyTask, History
from redis_tasks.app.application import current_app
from redis_tasks.execution.attempt import current_attempt
from redis_tasks.execution.checkpoints import CheckpointStore
from redis_tasks.execution.outcome import Kind, Outcome
from redis_tasks.execution.reporting import describe
from redis_tasks.tasks.results import write_result


def runner(task: AnyTask) -> Callable[..., Any]:
    """Return the function for our task. It takes any arguments, since Django checks none."""

    def run(*args: Any, **kwargs: Any) -> Any:
        attempt = DjangoAttempt(task)
        return attempt.checked(task.func(*attempt.begin(), *args, **kwargs))

    async def arun(*args: Any, **kwargs: Any) -> Any:
        attempt = DjangoAttempt(task)
        context = await current_app().framework.offload(attempt.begin)
        return attempt.checked(await task.func(*context, *args, **kwargs))

    return arun if inspect.iscoroutinefunction(task.func) else run


class DjangoAttempt:
    """Reports the running attempt to Django. A signal's receiver can't change the outcome."""

    def __init__(self, task: AnyTask) -> None:
        attempt = current_attempt.get()
        assert attempt is not None
        self._task, self._attempt = task, attempt
        self._record = CheckpointStore(attempt, "job") if attempt.control.ttl else None
        self._history = History()

    def begin(self) -> list[Any]:
        """Record the start, and return the arguments that go before the caller's."""
        if self._record:
            self._history = History.read(self._record.load("history"))
        history, attempt = self._history, self._attempt
        unrecorded = attempt.history.attempt - 1 - len(history.workers)  # if it isn't tracked
        history.workers += [""] * unrecorded + [attempt.context.consumer]
        history.last_start, history.explained = timezone.now(), False
        history.first_start = history.first_start or history.last_start
        self._save()
        result = self._send(task_started, TaskResultStatus.RUNNING)
        attempt.add_outcome_hook(self._finish)
        return [TaskContext(task_result=result)] if self._task.takes_context else []

    def checked(self, value: Any) -> Any:
        """Return the task's value as JSON. Django treats a bad one as the task's own exception."""
        value, name = results.as_json(value), self._task.module_path
        if self._record:
            write_result(value, current_app().settings.max_payload, f"the result of {name}")
        return value

    def _finish(self, outcome: Outcome, error: BaseException | None) -> None:
        if outcome.kind is Kind.SUCCEEDED:
            self._send(task_finished, TaskResultStatus.SUCCESSFUL, self._attempt.result)
        elif error and (outcome.is_failure or outcome.kind is Kind.CANCELLED):
            self._history.add_error(type(error), describe(error).traceback)
            self._history.explained = outcome.is_final
            self._save()
            if outcome.is_final:
                self._send_failure(error)

    def _send_failure(self, error: BaseException) -> None:
        """Send `task_finished` from an `except` block, since receivers read `sys.exc_info()`."""
        traceback = error.__traceback__
        try:
            raise error
        except BaseException:
            error.__traceback__ = traceback
            self._send(task_finished, TaskResultStatus.FAILED)

    def _save(self) -> None:
        if self._record:
            self._record.save("history", self._history.write())

    def _send(self, signal: Any, status: TaskResultStatus, value: Any = None) -> AnyResult:
        ended = None if status is TaskResultStatus.RUNNING else timezone.now()
        job = self._attempt.job
        result = results.describe(self._task, job, status, self._history, ended, value)
        alias = result.backend if result.backend in task_backends.settings else self._task.backend
        signal.send_robust(type(task_backends[alias]), task_result=result)
        return result
