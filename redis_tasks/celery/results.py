"""Keeps a result backend from undoing what a send promises."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

from celery.result import AsyncResult, ResultSet

from redis_tasks.app.application import App, current_app
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.message import decode

# These are the caller's latest jobs that wait for a commit.
_deferred: ContextVar[list[OutgoingJob] | None] = ContextVar("redis_tasks.celery", default=None)


def note_deferred(app: App, jobs: list[OutgoingJob]) -> None:
    earlier = _deferred.get()
    if earlier and app.transactions.pending(earlier[-1].id):
        earlier += jobs
    else:
        _deferred.set(list(jobs))  # the transaction has the list itself


def _sending_first(wait: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a wait for a result. It would never end if its job waited for the caller's commit."""

    @wraps(wait)
    def send_and_wait(result: Any, *args: Any, **kwargs: Any) -> Any:
        if deferred := _deferred.get():
            app, ids, own_id = (
                current_app(),
                set(_ids_of(result)),
                str(getattr(result, "id", "")).encode(),
            )
            needed = {
                job.id: job
                for job in deferred
                if (own_id and own_id in job.body) or decode(job.body).celery_id in ids
            }
            deferred[:] = [job for job in deferred if job.id not in needed]
            if pending := [job for job in needed.values() if app.transactions.pending(job.id)]:
                app.transport.send(pending)
        return wait(result, *args, **kwargs)

    return send_and_wait


def _ids_of(result: Any) -> Iterator[str]:
    """Yield the ids of a result, of its members, and of the steps that lead to it."""
    while result is not None:
        yield str(getattr(result, "id", ""))
        for member in getattr(result, "results", ()):
            yield from _ids_of(member)
        result = getattr(result, "parent", None)


def tolerate_outages(backend: Any) -> Any:
    """Let a send go on if a Redis backend can't subscribe to its result, and return the backend."""
    if hasattr(getattr(backend, "result_consumer", None), "subscribed_to"):
        backend.on_task_call = partial(_try_to_subscribe, backend)
    return backend


def _try_to_subscribe(backend: Any, producer: Any, task_id: str) -> None:
    consumer = backend.result_consumer
    consumer._connection_errors = ()  # or else Celery tries to reconnect for 20 seconds
    try:
        type(backend).on_task_call(backend, producer, task_id)
    except backend.connection_errors:
        # With these forgotten, each `get()` subscribes again on a new connection.
        pubsub, consumer._pubsub = consumer._pubsub, None
        for each in (consumer.subscribed_to, *backend._pending_results):
            each.clear()
        with suppress(AttributeError, *backend.connection_errors):
            pubsub.close()
    finally:
        consumer._connection_errors = backend.connection_errors


AsyncResult.get = AsyncResult.wait = _sending_first(AsyncResult.get)
ResultSet.join = _sending_first(ResultSet.join)
ResultSet.join_native = _sending_first(ResultSet.join_native)
