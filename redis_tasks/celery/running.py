"""Runs a job through Celery's tracer, and turns what that reports into the job's outcome."""

import os
import socket
import time
from collections import Counter
from contextlib import nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, NoReturn

from celery import signals, states
from celery.app import trace
from celery.exceptions import (
    NotRegistered,
    Reject,
    TimeLimitExceeded,
    WorkerLostError,
)
from celery.utils.time import rate
from celery.worker.request import Request
from celery.worker.state import task_ready
from kombu.exceptions import ContentDisallowed, DecodeError
from kombu.serialization import prepare_accept_content
from kombu.utils.imports import symbol_by_name

from redis_tasks.celery import message as messages
from redis_tasks.celery import routing
from redis_tasks.celery.revocations import RevocationCheck
from redis_tasks.celery.sending import ignoring_transactions
from redis_tasks.celery.soft_limits import soft_limit
from redis_tasks.errors import BrokerUnavailable, Interrupt, Postpone, Snooze
from redis_tasks.execution.attempt import Attempt, current_attempt
from redis_tasks.tasks.signature import show

_LONGEST_TURN_WAIT = 0.1  # a job that must wait longer for its rate limit gives its thread up


class Retried(Exception):
    """The task has sent its next attempt, which is a job of its own."""


class Revoked(Exception):
    """The task was revoked or had expired, so it didn't run."""


class Sender:
    """Stands for Celery's worker or its consumer, as the sender of a signal."""

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)


class Runner:
    """Runs the tasks of one Celery app in this process."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self.hostname = f"celery@{socket.gethostname()}"
        self.worker = ""  # what the worker is called in Redis; it stays empty for inline jobs
        self.started: Counter[str] = Counter()
        self.variables: dict[ContextVar[Any], Any] = {}  # every job starts with these set
        self._tracers: dict[str, Any] = {}
        self._revocations = RevocationCheck()
        self._consumer = Sender(app=app, hostname=self.hostname)

    @cached_property
    def _accept(self) -> Any:
        return prepare_accept_content(self._app.conf.accept_content)

    def run(self, name: str) -> None:
        """Run the current job. This is the function of every adopted task."""
        attempt, task = current_attempt.get(), self._app.tasks[name]
        assert attempt
        envelope = messages.load_envelope(attempt.job)
        try:
            message = messages.load(attempt.job, envelope, self._accept)
        except (ContentDisallowed, DecodeError) as error:
            task.backend.mark_as_failure(envelope.headers["id"], error)
            raise
        message.delivery_info["redelivered"] = attempt.history.started
        self._admit(attempt, task, envelope, message)
        if signals.task_received.receivers:
            signals.task_received.send(self._consumer, request=self._request(task, message))
        self.started[name] += 1
        for variable, value in self.variables.items():
            variable.set(value)
        if task.Request == _DEFAULT_REQUEST:
            return self._trace(task, message, None)
        own_request = self._request(task, message)
        try:
            own_request.on_accepted(os.getpid(), time.monotonic())
            self._trace(task, message, own_request)
        finally:
            task_ready(own_request)

    def _admit(
        self, attempt: Attempt, task: Any, envelope: messages.Envelope, message: messages.Message
    ) -> None:
        """Raise if the job is revoked or has expired, or if its rate limit says to wait."""
        app, expires = attempt.context.app, message.headers.get("expires", "")
        # A dead job that someone retries has started before, and runs whatever its age.
        has_expired = bool(expires) and not attempt.history.started
        has_expired = has_expired and routing.moment(self._app, expires) < datetime.now(UTC)
        if has_expired or (
            not app.transport.runs_jobs and self._revocations.is_revoked(app, envelope)
        ):
            reason = "expired" if has_expired else "revoked"
            self._request(task, message)._announce_revoked(reason, False, None, has_expired)
            raise Revoked(reason)
        limit = task.rate_limit and rate(task.rate_limit)
        if limit and self.worker and not self._app.conf.worker_disable_rate_limits:
            try:
                turn = self.worker, task.name, 1 / limit, _LONGEST_TURN_WAIT
                may_start, wait = app.broker.celery.take_turn(*turn)
            except BrokerUnavailable:
                may_start, wait = False, 1.0
            if not may_start:
                raise Postpone(wait)
            time.sleep(wait)
            attempt.restart_timeout()

    def _trace(self, task: Any, message: messages.Message, own_request: Any) -> None:
        """Run the task. It has an `own_request` only if it names a `Request` class of its own."""
        headers, properties, delivery_info, (args, kwargs, embed) = message
        request = {
            **headers,
            "properties": properties,
            "reply_to": properties.get("reply_to"),
            "correlation_id": properties.get("correlation_id"),
            "delivery_info": delivery_info,
            "hostname": self.hostname,
            "args": args,
            "kwargs": kwargs,
            "is_eager": False,
            **(embed or {}),
        }
        tracer = self._tracers.get(task.name) or self._build_tracer(task)
        seconds = (headers.get("timelimit") or (None, None))[1] or task.soft_time_limit
        on_limit = own_request and partial(own_request.on_timeout, True, seconds)
        try:
            with soft_limit(seconds, on_limit) if seconds and self.worker else nullcontext():
                value, failure, runtime, _ = tracer(headers["id"], args, kwargs, request)
        except Reject as error:  # one of the task's handlers has raised it
            self._reject(task, message, error)
        except Interrupt:  # `report` records it, since the process may be stopping
            raise
        except BaseException as error:  # the tracer hasn't recorded it, as with SystemExit
            self._fail(task, message, error)
            raise
        if own_request and not (failure and failure.state == states.REJECTED):
            own_request.on_success((bool(failure), value, runtime))  # it calls the other hooks
        if failure is None or failure.state == states.IGNORED:
            return
        if failure.state == states.RETRY:
            raise Retried("its next attempt is a new job")
        if failure.state == states.REJECTED:
            self._reject(task, message, failure.retval)
        raise failure.retval

    def _build_tracer(self, task: Any) -> Any:
        """Build it at the first job, when Sentry, if the app uses it, has patched Celery."""
        trace._install_stack_protection()
        for method in ("retry", "replace"):
            setattr(task, method, ignoring_transactions(getattr(task, method)))
        app = self._app
        tracer = trace.build_tracer(task.name, task, app.loader, self.hostname, app=app)
        return self._tracers.setdefault(task.name, tracer)

    def _reject(self, task: Any, message: messages.Message, error: Any) -> NoReturn:
        """Requeue the job or keep it as dead. As in Celery, only `acks_late` allows the first."""
        self._request(task, message).on_failure(_exception_info(error), return_ok=True)
        raise Snooze(0) if error.requeue and task.acks_late else error

    # Ends that the tracer doesn't see

    def report(self) -> None:
        """Tell Celery how a job has ended. execution/completion.py sends the job that does this."""
        attempt = current_attempt.get()
        assert attempt
        facts, envelope = show(attempt.job.meta), messages.load_envelope(attempt.job)
        message = messages.load(attempt.job, envelope, self._accept)
        if not (task := self._app.tasks.get(name := message.headers["task"])):
            context = trace.Context(message.headers, **message.body[2] or {})
            self._app.backend.mark_as_failure(context.id, NotRegistered(name), request=context)
        elif facts["error"] == "Cancelled":
            reason, signal = ("terminated", "SIGTERM") if facts["started"] else ("revoked", None)
            self._request(task, message)._announce_revoked(reason, facts["started"], signal, False)
        elif facts["error"] == "JobTimeout":
            self._time_out(task, message, facts["timeout"])
        else:
            self._fail(task, message, WorkerLostError(facts["message"]))

    def _time_out(self, task: Any, message: messages.Message, timeout: float) -> None:
        """Record a hard timeout. Only late releases of Celery send `task_failure` for it here."""
        failed = []

        def note(task_id: str, **_: Any) -> None:
            failed.append(task_id)

        signals.task_failure.connect(note)
        try:
            (request := self._request(task, message)).on_timeout(soft=False, timeout=timeout)
        finally:
            signals.task_failure.disconnect(note)
        if request.id not in failed:
            info = _exception_info(error := TimeLimitExceeded(timeout))
            call = {"task_id": request.id, "args": request.args, "kwargs": request.kwargs}
            signals.task_failure.send(task, **call, exception=error, traceback=None, einfo=info)

    def _fail(self, task: Any, message: messages.Message, error: BaseException) -> None:
        if not isinstance(error, Exception):
            error = WorkerLostError(f"the task raised {error!r}")
        requeued: list[bool] = []
        request = self._request(task, message, on_reject=lambda *args: requeued.append(args[-1]))
        request.on_failure(_exception_info(error))
        if any(requeued):  # Celery would deliver the message again, but the job is dead
            task.backend.mark_as_failure(
                request.id, error, request=request._context, store_result=request.store_errors
            )

    def _request(self, task: Any, message: messages.Message, **callbacks: Any) -> Any:
        """Return what Celery's worker has for a message. A job that succeeds needs none."""
        return symbol_by_name(task.Request)(
            message,
            app=self._app,
            task=task,
            hostname=self.hostname,
            body=message.body,
            headers=message.headers,
            decoded=True,
            **callbacks,
        )


_DEFAULT_REQUEST = f"{Request.__module__}:{Request.__name__}"


def _exception_info(error: BaseException) -> Any:
    try:
        raise error
    except BaseException:
        return trace.ExceptionInfo()
