"""Ties jobs to Sentry's SDK 2 or 3. `bootstrap` loads this if the app imports the SDK.

That can happen in the middle of the SDK's own import, so `install` must not use the SDK.
"""

import atexit
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

import msgspec
import sentry_sdk

from redis_tasks.app.hooks import carry_everywhere
from redis_tasks.app.propagation import Propagator
from redis_tasks.errors import JobTimeout
from redis_tasks.execution import reporting
from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.outcome import Kind
from redis_tasks.protocol.message import CELERY_REPORT, TRACE, Error
from redis_tasks.utils.log import ErrorThrottle, log

Event = dict[str, Any]
Scopes = tuple[Any, Any]  # the isolation scope and the current scope

sdk: Any = sentry_sdk  # the two versions have different types

_PACKAGES = ("redis_tasks.", "django_integration.", "flask_integration.")
# The supervisor logs these at each crash or hard timeout, whether or not a job ends up dead.
_PROCESS_MESSAGES = ("process %s %s", "replacing process %s: %s %s")
_words = re.compile(r"\w{4,16}").findall
_problems = ErrorThrottle("reporting to Sentry", expected=(Exception,))
_in_scope_of: ContextVar[Attempt | None] = ContextVar("redis_tasks.sentry", default=None)


def install() -> None:
    reporting.monitor = _Sentry()
    carry_everywhere(_Trace())


class _Trace(Propagator):
    name = TRACE

    def capture(self) -> dict[str, str] | None:
        try:
            if _is_active() and (parent := sdk.get_traceparent()):
                return {"sentry-trace": parent, "baggage": sdk.get_baggage() or ""}
        except Exception as error:
            _problems.report(error)
        return None

    def restore(self, value: Any) -> None:
        """Do nothing. The job's scope has continued the trace already."""


class _Sentry:
    """The `Monitor` for Sentry."""

    def __init__(self) -> None:
        self._start_up: Scopes | None = None  # only a worker has these

    def start(self) -> None:
        with _guarded():
            if _is_active():
                self._start_up = _fork_scopes()
                sdk.get_global_scope().add_event_processor(_filter_event)
                if "atexit" not in sdk.get_client().integrations:  # that one flushes too
                    atexit.register(sdk.flush)

    def watcher(self) -> reporting.Watcher | None:
        with _guarded():
            if _is_active():
                return partial(_watch, _fork_scopes())
        return None

    def report_dead(self, attempt: Attempt, error: Error, cause: BaseException | None) -> bool:
        if self._start_up is None:  # a job that has run inline raises its error in its caller
            return _in_scope_of.get() is attempt
        if _is_traced_by_celery(attempt) and isinstance(cause, Exception):
            return True
        if attempt.is_lost:
            return True  # the job isn't dead, because it has gone back to its queue
        with _guarded(BaseException):  # printing the job's exception can raise anything
            if _in_scope_of.get() is attempt:
                _capture(attempt, error, cause)
            else:
                Context().run(_capture_in_new_scope, self._start_up, attempt, error, cause)
            return True
        return False


def _is_active() -> bool:
    """Return whether the app has called `init`. An SDK that is too old counts as off."""
    return hasattr(sdk, "get_global_scope") and bool(sdk.get_global_scope().client.is_active())


def _is_traced_by_celery(attempt: Attempt) -> bool:
    """Return whether the SDK's Celery integration makes the job's span and reports its errors."""
    is_adopted = attempt.task is not None and attempt.task.spec.is_celerys
    is_adopted = is_adopted and bool(attempt.job.celery) and attempt.job.task != CELERY_REPORT
    return is_adopted and "celery" in sdk.get_client().integrations


@contextmanager
def _guarded(caught: type[BaseException] = Exception) -> Iterator[None]:
    try:
        yield
    except caught as error:
        _problems.report(error)


# A job's scope and span


def _fork_scopes() -> Scopes:
    return sdk.get_isolation_scope().fork(), sdk.get_current_scope().fork()


@contextmanager
def _watch(base: Scopes, attempt: Attempt) -> Iterator[None]:
    stack = ExitStack()
    with _guarded():
        _enter_scope(stack, base, attempt)
        if not _is_traced_by_celery(attempt):
            _enter_span(stack, attempt)
    try:
        yield
    finally:
        with _guarded():
            stack.close()


def _enter_scope(stack: ExitStack, base: Scopes, attempt: Attempt) -> None:
    isolation, current = (scope.fork() for scope in base)
    stack.enter_context(sdk.scope.use_isolation_scope(isolation))
    stack.enter_context(sdk.scope.use_scope(current))
    _in_scope_of.set(attempt)
    for scope in (isolation, current):
        scope.span = None
        scope.clear_breadcrumbs()
    isolation.set_new_propagation_context()
    isolation.add_event_processor(_filter_event)  # only a worker has it on the global scope
    isolation.add_event_processor(partial(_describe_job, attempt))
    current.set_transaction_name(_name(attempt), "task")


def _enter_span(stack: ExitStack, attempt: Attempt) -> None:
    op, attributes = (
        "queue.process",
        {
            "messaging.system": "redis_tasks",
            "messaging.destination.name": attempt.queue,
            "messaging.message.id": attempt.job.id,
            "messaging.message.retry.count": attempt.history.attempt - 1,
        },
    )
    if attempt.job.at:
        attributes["messaging.message.receive.latency"] = attempt.claimed_at - attempt.job.at
    set_status: Callable[[str], None]
    if _streams_spans():
        sdk.traces.continue_trace(_headers(attempt))
        attributes |= {"sentry.op": op, "sentry.segment.name.source": "task"}
        span = stack.enter_context(sdk.traces.start_span(_name(attempt), attributes, None))
        set_status, failed = partial(setattr, span, "status"), "error"
    else:
        span = sdk.continue_trace(_headers(attempt), op, _name(attempt), "task")
        span = stack.enter_context(sdk.start_transaction(span))
        for key, value in attributes.items():
            span.set_data(key, value)
        set_status, failed = span.set_status, "internal_error"

    @stack.callback
    def note_outcome() -> None:
        has_failed = attempt.outcome and attempt.outcome.kind in (Kind.DEAD, Kind.RETRY)
        set_status(failed if has_failed else "ok")


def _streams_spans() -> bool:
    """Return whether the SDK has no transactions. That is an option in late releases of SDK 2."""
    if is_enabled := getattr(sdk.tracing_utils, "has_span_streaming_enabled", None):
        return bool(is_enabled(sdk.get_client().options))
    return not hasattr(sdk, "start_transaction")


def _name(attempt: Attempt) -> str:
    return attempt.task_name[:200] or "(no task)"


def _headers(attempt: Attempt) -> dict[str, str]:
    """Return the trace that the job carries. Another program may have put anything there."""
    trace = (attempt.job.carried or {}).get(TRACE)
    items = trace.items() if isinstance(trace, dict) else ()
    return {name: value for name, value in items if isinstance(value, str)}


# Events


def _capture_in_new_scope(
    base: Scopes, attempt: Attempt, error: Error, cause: BaseException | None
) -> None:
    with ExitStack() as stack:
        _enter_scope(stack, base, attempt)
        sdk.continue_trace(_headers(attempt))
        _capture(attempt, error, cause)


def _capture(attempt: Attempt, error: Error, cause: BaseException | None) -> None:
    mechanism = {"type": "redis_tasks", "handled": False}
    if cause is None:
        exception = {"type": error.type, "value": error.message, "mechanism": mechanism}
        event, hint = {"level": "error", "exception": {"values": [exception]}}, {}
    else:
        extra = {"client_options": sdk.get_client().options} if sdk.VERSION[:2] == "2." else {}
        event, hint = sdk.utils.event_from_exception(cause, mechanism=mechanism, **extra)
    if cause is None or isinstance(cause, JobTimeout):  # there is no telling stack to group by
        event["fingerprint"] = ["redis_tasks", error.type, _name(attempt)]
    sdk.capture_event(event, hint)
    _forget(hint)


def _forget(hint: dict[str, Any]) -> None:
    """Undo SDK 3's mark on an exception, which would hide the next job to raise the same object."""
    if "exc_info" in hint:
        vars(hint["exc_info"][1]).pop("_handled_by_sentry", None)


def _filter_event(event: Event, hint: dict[str, Any]) -> Event | None:
    """Drop the log's events about a dead job, and hide this library's local variables."""
    record: Any = hint.get("log_record")
    is_ours = record and record.name == log.name
    if is_ours and (hasattr(record, reporting.REPORTED) or record.msg in _PROCESS_MESSAGES):
        _forget(hint)
        return None
    if not _may_send_arguments():
        _attach_stack(event)
        _hide_variables(event)
    return event


def _describe_job(attempt: Attempt, event: Event, hint: dict[str, Any]) -> Event | None:
    if attempt.job.task == CELERY_REPORT and "log_record" in hint:
        return None  # Celery is logging a death that has been reported already
    job = {"id": attempt.job.id, "task": _name(attempt), "queue": attempt.queue}
    event.setdefault("tags", {}).update({f"job.{key}": value for key, value in job.items()})
    context: dict[str, Any] = job | {"attempt": attempt.history.attempt}
    event.setdefault("contexts", {})["job"] = context
    if _may_send_arguments():
        context["args"] = _arguments(attempt)
    elif event.get("type") != "transaction":
        names = {"args", "kwargs", *(attempt.task.signature.parameters if attempt.task else ())}
        _hide_variables(event, names, set(_words(repr([*_arguments(attempt).values()]))))
    return event


# Arguments


def _may_send_arguments() -> bool:
    """Return whether the app has asked for them. `queues` is on by default, so it can only veto."""
    options = sdk.get_client().options
    allowed = (options.get("data_collection") or {}).get("queues", True)
    return bool(options.get("send_default_pii") and allowed)


def _arguments(attempt: Attempt) -> dict[str, Any]:
    try:
        return msgspec.json.decode(attempt.job.args, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {}


def _attach_stack(event: Event) -> None:
    """Do the work of `attach_stacktrace`. The SDK would do it too late for `_hide_variables`."""
    options = sdk.get_client().options
    if not options["attach_stacktrace"] or event.keys() & {"exception", "stacktrace", "threads"}:
        return
    event["threads"] = {"values": []}
    if event.get("type") != "transaction":
        known = options.keys() & {"include_local_variables", "max_value_length"}
        frames = sdk.utils.current_stacktrace(**{name: options[name] for name in known})["frames"]
        stack = {"frames": [frame for frame in frames if frame["module"] != __name__]}
        event["threads"]["values"].append({"stacktrace": stack, "crashed": False, "current": True})


def _hide_variables(event: Event, names: Collection[str] = (), words: Collection[str] = ()) -> None:
    """Hide this library's local variables, and any other that has one of these names or words."""
    for section in ("exception", "threads"):
        for entry in event.get(section, {}).get("values", ()):
            for frame in (entry.get("stacktrace") or {}).get("frames", ()):
                if (frame.get("module") or "").startswith(_PACKAGES):
                    frame.pop("vars", None)
                for name, value in frame.get("vars", {}).items():
                    if name in names or any(word in words for word in _words(str(value))):
                        frame["vars"][name] = "[Filtered]"
