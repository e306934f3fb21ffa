"""Hooks a `QueryCanceller` into each of a worker's connections."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any

from django.db import Error

from django_integration.db.connections import Database
from redis_tasks.errors import Interrupt

_POLL_INTERVAL = 0.05


class _Cancellable:
    """Hooks a `QueryCanceller` into one connection's `ensure_connection`, `_close` and queries."""

    def __init__(self, database: Any) -> None:
        from redis_tasks.execution.queries import QueryCanceller  # a web process has no use for it

        self._database, self._canceller = database, QueryCanceller()
        self._ensure, self._close = database.ensure_connection, database._close
        database.ensure_connection, database._close = (
            self._ensure_connection,
            self._release_and_close,
        )
        database.execute_wrappers.insert(0, self)

    def _ensure_connection(self) -> None:
        """Connect, and tell the canceller. Every cursor calls this, even one for COPY."""
        self._ensure()
        self._canceller.use(self._database.connection, self._connect_another)

    def __call__(self, execute: Callable[..., Any], *query: Any) -> Any:
        database, canceller = self._database, self._canceller
        canceller.use(database.connection, self._connect_another)
        canceller.raise_if_overdue()
        try:
            result = execute(*query)
        except Error as error:
            if interrupt := canceller.interrupt():
                raise interrupt from error  # `except DatabaseError` must not swallow it
            raise
        except BaseException as error:
            if canceller.was_cut_short(error):
                with suppress(Error):
                    database.close()  # a query in a `finally` block then gets a new connection
            raise
        if interrupt := canceller.interrupt():  # MySQL may answer a killed query with no error
            raise interrupt
        return result

    def release(self) -> None:
        """Release the canceller, and close a PostgreSQL session that a late cancel may hit."""
        if self._canceller.release() and self._database.vendor == "postgresql":
            self._database.connection.close()  # a closed session isn't pooled or reused

    def _release_and_close(self) -> None:
        try:
            self.release()
        finally:
            self._close()

    def _connect_another(self) -> Any:
        return self._database.get_new_connection(self._database.get_connection_params())


def adopt(database: Database) -> None:
    """Give the connection a canceller, unless it has one."""
    if not any(isinstance(wrapper, _Cancellable) for wrapper in database.execute_wrappers):
        _Cancellable(database)
        if database.vendor == "postgresql" and database.settings_dict["OPTIONS"].get("pool"):
            connect = partial(_take_from_pool, database, database.get_new_connection)
            vars(database)["get_new_connection"] = connect


def _take_from_pool(database: Any, connect: Callable[[Any], Any], params: Any) -> Any:
    """Take a connection from psycopg's pool, waiting in another thread if none is free.

    psycopg's own wait can't be interrupted, and an interrupt after it would lose the connection.
    """
    pool = database.pool
    if pool.get_stats()["pool_available"]:
        return connect(params)
    waiter = ThreadPoolExecutor(1, "pool wait")
    taken = waiter.submit(connect, params)
    try:
        waiter.shutdown(wait=False)
        while not wait([taken], _POLL_INTERVAL).done:
            pass
        return taken.result()
    except Interrupt:
        taken.add_done_callback(lambda _: taken.exception() or pool.putconn(taken.result()))
        raise


def release(database: Database) -> None:
    """Release the canceller of a session that leaves this connection without being closed."""
    for wrapper in database.execute_wrappers:
        if isinstance(wrapper, _Cancellable):
            wrapper.release()
