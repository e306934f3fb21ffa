"""Hooks a `QueryCanceller` into each of SQLAlchemy's connections.

This module is imported only if the app uses SQLAlchemy. An async driver needs no canceller, because
its query stops with its coroutine.
"""

from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from sqlalchemy import event
from sqlalchemy.engine import Engine
from sqlalchemy.pool import Pool

from redis_tasks.execution.attempt import current_attempt
from redis_tasks.execution.queries import QueryCanceller

_KEY = "redis_tasks.canceller"


@cache
def watch() -> None:
    """Register the SQLAlchemy listeners, once."""
    # This event covers code that takes a connection and then uses the driver directly.
    event.listen(Engine, "engine_connect", _on_use)
    event.listen(Engine, "before_cursor_execute", _before_query)
    event.listen(Engine, "after_cursor_execute", _after_query)
    event.listen(Engine, "handle_error", _on_error, retval=True)
    event.listen(Pool, "checkin", _on_return)
    event.listen(Pool, "close", _release)
    event.listen(Pool, "detach", _release)


def _on_use(connection: Any, *_: object) -> QueryCanceller | None:
    """Tell the connection's canceller that the current job is using it. Return the canceller."""
    if current_attempt.get() is None or connection.dialect.is_async:
        return None
    pooled = connection.connection
    canceller: QueryCanceller = pooled.info.get(_KEY) or pooled.info.setdefault(
        _KEY, QueryCanceller()
    )
    canceller.use(pooled.dbapi_connection, partial(_connect_another, connection.engine))
    return canceller


def _connect_another(engine: Any) -> Any:
    """Open a connection outside the pool, which may be exhausted.

    The stand-in record is for `do_connect` listeners, which expect one.
    """
    return engine.pool._invoke_creator(SimpleNamespace(info={}, record_info={}))


def _before_query(connection: Any, *_: object) -> None:
    if canceller := _on_use(connection):
        canceller.raise_if_overdue()


def _after_query(connection: Any, *_: object) -> None:
    if interrupt := _interrupt(connection):  # MySQL may answer a killed query with no error
        raise interrupt


def _on_error(context: Any) -> BaseException | None:
    """Replace a cancelled query's error with the interrupt, so `except` can't swallow it."""
    if isinstance(context.original_exception, Exception):
        return _interrupt(context.connection)
    return None


def _interrupt(connection: Any) -> BaseException | None:
    """Return the exception to raise if the job's query was cancelled, or else None."""
    attempt = current_attempt.get()
    if attempt is None or not attempt.interrupt or not connection:
        return None
    # An `async def` job may have closed the connection while its thread was still using it.
    if connection.closed or connection.invalidated:
        return attempt.interrupt()
    canceller = connection.info.get(_KEY)
    return attempt.interrupt() if canceller and canceller.interrupt() else None


def _on_return(raw: object, record: Any) -> None:
    """Invalidate a connection that returns to the pool if a late cancel could still hit it."""
    if _release(raw, record):
        record.invalidate()


def _release(_: object, record: Any) -> bool:
    canceller = record.info.get(_KEY)
    return canceller is not None and canceller.release()
