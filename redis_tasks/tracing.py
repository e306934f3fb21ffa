"""Continues the sender's trace in the job, following OpenTelemetry's messaging conventions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from redis_tasks.errors import Cancelled, ConfigurationError, Requeue, Snooze, Suspend
from redis_tasks.execution.current import RunningJob

try:
    from opentelemetry import context, propagate, trace
except ModuleNotFoundError as missing:
    raise ConfigurationError("tracing needs this package's `opentelemetry` extra") from missing

_NOT_FAILURES = (Snooze, Suspend, Requeue, Cancelled)


class OpenTelemetry:
    """Middleware that uses the app's tracer provider and propagators. It records no arguments."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("redis_tasks")

    def before_send(self, task: str, queue: str, meta: dict[str, Any]) -> None:
        # The operation is "create", not "send", because the job may wait for its transaction.
        with self._tracer.start_as_current_span(
            f"create {queue}",
            kind=trace.SpanKind.PRODUCER,
            attributes=_attributes("create", task, queue),
        ):
            propagate.inject(meta)

    @contextmanager
    def around_run(self, job: RunningJob) -> Iterator[None]:
        sent = propagate.extract({k: v for k, v in job.meta.items() if isinstance(v, str)})
        creation = trace.get_current_span(sent).get_span_context()
        extra: dict[str, Any] = {"messaging.message.id": job.id, "redis_tasks.attempt": job.attempt}
        token = context.attach(sent)  # this attaches the sender's baggage too
        try:
            with self._tracer.start_as_current_span(
                f"process {job.queue}",
                kind=trace.SpanKind.CONSUMER,
                attributes=_attributes("process", job.task, job.queue) | extra,
                links=[trace.Link(creation)] if creation.is_valid else [],
                record_exception=False,
                set_status_on_exception=False,
            ) as span:
                try:
                    yield
                except _NOT_FAILURES:
                    raise
                # JobTimeout isn't an `Exception`
                except BaseException as error:
                    span.set_attribute("error.type", type(error).__qualname__)
                    span.set_status(trace.StatusCode.ERROR)
                    span.record_exception(error)
                    raise
        finally:
            context.detach(token)


def _attributes(operation: str, task: str, queue: str) -> dict[str, Any]:
    return {
        "messaging.system": "redis_tasks",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "redis_tasks.task": task,
    }
