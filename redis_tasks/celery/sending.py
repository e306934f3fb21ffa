"""Takes the place of Celery's broker on the sender's side."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, cached_property, wraps
from typing import Any

from kombu.exceptions import OperationalError
from msgspec import Raw

from redis_tasks.app.application import App
from redis_tasks.app.propagation import capture
from redis_tasks.celery import message as messages
from redis_tasks.celery import results, routing
from redis_tasks.celery.destination import keeps_own_broker, our_app
from redis_tasks.celery.shortcuts import plain_repr
from redis_tasks.config.options import Options
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.commands import OutgoingJob, Route
from redis_tasks.protocol.detached import routeless
from redis_tasks.protocol.message import (
    NEWEST_VERSION,
    NO_META,
    TRACE,
    JobControl,
    JobMessage,
    Overrides,
    encode,
    random_token,
    token_prefix,
)
from redis_tasks.tasks.enqueue import encode_untyped
from redis_tasks.utils import validators

_OPTIONS = {on_commit: Options(on_commit=on_commit) for on_commit in (None, True, False)}

_ignores_transactions: ContextVar[bool] = ContextVar("redis_tasks.celery.now", default=False)


class AmqpMixin:
    """Makes `app.amqp` publish to a `_Producer`. Celery still routes, and sends its signals."""

    app: Any
    as_task_v2: Any
    _create_task_sender: Any

    def create_task_message(
        self,
        task_id: str,
        name: str,
        args: Any = None,
        kwargs: Any = None,
        *more: Any,
        **options: Any,
    ) -> Any:
        """Return a message of protocol 2, whatever `task_protocol` says."""
        for option, given in (("argsrepr", args or ()), ("kwargsrepr", kwargs or {})):
            if options.get(option) is None:
                options[option] = plain_repr(given)
        return self.as_task_v2(task_id, name, args, kwargs, *more, **options)

    @cached_property
    def send_task_message(self) -> Callable[..., Any]:
        send, producer = self._create_task_sender(), _Producer(self.app)

        def send_as_job(own_producer: Any, name: str, message: Any, **options: Any) -> Any:
            if keeps_own_broker(self.app, our_app()):
                return send(own_producer, name, message, **options)
            if message.sent_event:  # there is no broker for events
                message = message._replace(sent_event=None)
            return send(producer, name, message, **options | {"retry": False})

        return send_as_job


class _Producer:
    """Has the one method of kombu's `Producer` that Celery calls."""

    def __init__(self, app: Any) -> None:
        self._celery = app

    def publish(
        self,
        body: Any,
        *,
        exchange: Any,
        routing_key: str,
        serializer: str,
        compression: str | None,
        declare: Any,
        headers: dict[str, Any],
        on_commit: Any = None,
        **options: Any,
    ) -> None:
        app, celery_app = our_app(), self._celery
        task = celery_app._tasks.get(headers["task"])
        properties = {name: value for name, value in options.items() if _is_property(name, value)}
        delivery_info = {
            "exchange": getattr(exchange, "name", exchange),
            "routing_key": routing_key,
            "priority": properties.setdefault("priority", 0),
        }
        message, now = messages.Message(headers, properties, delivery_info, body), time.time()
        fields = messages.dump(message, task, serializer, compression, now)
        queues = routing.queues_for(celery_app, exchange, routing_key, declare)
        jobs = [self._build(app, queue, message, *fields, now) for queue in queues]
        if on_commit is None:
            on_commit = getattr(task, "on_commit", _usual_on_commit(app, type(task)))
        try:
            _send(app, jobs, _OPTIONS[None if on_commit is None else validators.switch(on_commit)])
        except BrokerUnavailable as error:
            raise OperationalError(str(error)) from error  # Celery's callers expect this class

    def _build(
        self, app: App, queue: str, message: messages.Message, args: Raw, envelope: Raw, now: float
    ) -> OutgoingJob:
        headers, hooks, meta = message.headers, app.hooks, NO_META
        name, celery_id = headers["task"], str(headers["id"])
        # Celery's id can't be the job's, because a retry is a second message with the same id.
        job_id = f"{queue}.{token_prefix(celery_id)}{random_token()[8:]}"
        due = routing.moment(self._celery, headers["eta"]).timestamp() if headers["eta"] else 0
        priority = routing.priority_of(self._celery, message.delivery_info["priority"])
        time_limit = (headers.get("timelimit") or [None])[0]
        if hooks.before_send:
            added: dict[str, Any] = {}
            for hook in hooks.before_send:
                hook(name, queue, added)
            meta = Raw(encode_untyped(f"{name}.before_send", added, app.settings.max_payload))
        job = JobMessage(
            name,
            args,
            job_id,
            NEWEST_VERSION,
            int(max(due, now) * 1000),
            meta,
            Overrides(timeout=float(time_limit)) if time_limit else None,
            # Sentry's Celery integration carries the trace itself, in the headers.
            capture(each for each in hooks.propagators if each.name != TRACE) or None,
            celery_id,
            envelope,
            control=JobControl(priority) if priority else None,
        )
        if not (due or priority):
            return routeless(queue, job, args)
        route = Route(job_id, due=int(due * 1e6) or None, priority=priority)
        return OutgoingJob(queue, job_id, encode(job), route)


def _usual_on_commit(app: App, task_class: type) -> Any:
    return False if _locks_on_send(task_class) else app.settings.task_defaults.get("on_commit")


@cache
def _locks_on_send(task_class: type) -> bool:
    """Return whether a send takes a lock that only the task's run releases, and no rollback."""
    packages = {base.__module__.partition(".")[0] for base in task_class.__mro__}
    return not packages.isdisjoint(("celery_singleton", "celery_once"))


_TRANSPORT_OPTIONS = frozenset(("retry", "retry_policy", "timeout", "confirm_timeout"))


def _is_property(name: str, value: Any) -> bool:
    return value is not None and name not in _TRANSPORT_OPTIONS


def _send(app: App, jobs: list[OutgoingJob], options: Options) -> None:
    transactions = app.transactions
    if not _ignores_transactions.get():
        # With `once`, it is safe to send the jobs early too, if the caller waits for a result.
        held = [job.rerouted(once=True) for job in jobs]
        if transactions.defer(held, options):
            return results.note_deferred(app, held)
    transactions.send_now(jobs, options)


def ignoring_transactions(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `retry` or `replace`. Each raises after it sends, which rolls back an open block."""

    @wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        token = _ignores_transactions.set(True)
        try:
            return method(*args, **kwargs)
        finally:
            _ignores_transactions.reset(token)

    return wrapper
