"""Stops a database driver's query from another thread, in a bounded time."""

import ctypes
import os
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from typing import Any

_PATIENCE = 1.0
_ACTIVE = 1  # libpq's status for a connection that waits for a result
_NO_SUCH_THREAD = 1094


def is_sqlite(raw: Any) -> bool:
    return hasattr(raw, "interrupt")


def is_busy(raw: Any) -> bool | None:
    """Return whether a query is running, or None if the driver doesn't say."""
    if not hasattr(getattr(raw, "info", None), "transaction_status"):
        return None
    return not raw.closed and raw.info.transaction_status == _ACTIVE


def mysql_id(raw: Any) -> int | None:
    """Return the MySQL thread id. Call this before a query: mysqlclient won't say during one."""
    try:
        return int(raw.thread_id()) if hasattr(raw, "thread_id") else None
    except Exception:  # the connection is closed
        return None


def cancel(raw: Any, mysql_id: int | None, connect: Callable[[], Any]) -> None:
    """Ask the server to stop the query. `connect` opens another connection to the same server."""
    if is_sqlite(raw):
        raw.interrupt()
    elif is_busy(raw) is not None:
        _call_with_timeout(_postgresql_cancel(raw))
    elif mysql_id is not None:
        _call_with_timeout(partial(_kill_query, connect, mysql_id))
    elif hasattr(raw, "cancel"):
        _call_with_timeout(raw.cancel)


def hang_up(raw: Any) -> None:
    """Shut the socket down, so that a thread waiting on a silent server gets the driver's error."""
    with suppress(Exception):  # each driver has its own error for a closed connection
        descriptor = getattr(raw, "_sock", raw).fileno()  # only PyMySQL's socket has a fileno()
        with socket.socket(fileno=os.dup(descriptor)) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)


def _kill_query(connect: Callable[[], Any], thread_id: int) -> None:
    with closing(connect()) as other, closing(other.cursor()) as cursor:
        try:
            cursor.execute(f"KILL QUERY {thread_id:d}")
        except Exception as error:
            if error.args[:1] != (_NO_SUCH_THREAD,):
                raise


def _postgresql_cancel(raw: Any) -> Callable[[], object]:
    """Return a function that cancels the query without holding the GIL.

    Both psycopgs hold the GIL in `cancel()`, so a silent server would freeze every job.
    """
    if hasattr(raw, "cancel_safe") and sys.modules["psycopg"].capabilities.has_cancel_safe():
        return partial(raw.cancel_safe, timeout=_PATIENCE)
    if hasattr(raw, "pgconn"):
        owner, module = raw.pgconn, type(raw.pgconn).__module__
    else:
        owner, module = raw, "psycopg2._psycopg"
    try:
        path = sys.modules[module].__file__
        libpq, prepare = ctypes.CDLL(path), ctypes.PyDLL(path).PQgetCancel
    except (KeyError, OSError, AttributeError):  # pure-Python psycopg, which releases the GIL
        return partial(raw.cancel)
    prepare.restype = ctypes.c_void_p
    request = ctypes.c_void_p(prepare(ctypes.c_void_p(owner.pgconn_ptr)))

    def send() -> None:
        error = ctypes.create_string_buffer(256)
        sent = libpq.PQcancel(request, error, len(error))
        libpq.PQfreeCancel(request)
        if not sent:
            raise ConnectionError(error.value.decode(errors="replace").strip())

    return send


def _call_with_timeout(request: Callable[[], object]) -> None:
    """Run the request in a thread that can be abandoned, since not every driver has a timeout."""
    outcome: Future[object] = Future()

    def make() -> None:
        try:
            outcome.set_result(request())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=make, name="query cancel", daemon=True).start()
    try:
        outcome.result(_PATIENCE)
    except TimeoutError:
        raise TimeoutError(f"the server didn't answer within {_PATIENCE:g} s") from None
