"""Finds the calling thread's database connections."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper as Database

__all__ = ["Database", "borrowed", "discard", "in_transaction", "misplaced", "of_this_thread"]

# Read the thread-local behind `connections` directly, if asgiref still keeps one there. Every send
# and every job needs the connections, and `connections.all()` takes longer than a small job.
_registry = vars(connections)["_connections"]
_local = getattr(_registry, "_storage", None)
_readable = isinstance(_local, threading.local)


def of_this_thread() -> Iterable[Database]:
    """Return this thread's connections, open or not. Unlike Django, this works in a coroutine."""
    storage = _local.__dict__ if _readable else {}
    # Under "cvar", asgiref keeps the connections that coroutines have asked for.
    if _readable and "cvar" not in storage:
        return storage.values()
    found = [*storage.values(), *connections.all(initialized_only=True)]
    # Add the coroutines' connections, which Django no longer sees once the event loop has gone.
    if "cvar" in storage:
        found += [getattr(storage["cvar"], alias, None) for alias in connections]
    return {database: None for database in found if isinstance(database, Database)}


def misplaced() -> list[Database]:
    """Return this thread's connections that have been put in the place of another alias."""
    found = _local.__dict__.items() if _readable else ()
    return [
        each for alias, each in found if getattr(each, "alias", alias) != alias and alias != "cvar"
    ]


def discard(database: Database) -> None:
    """Forget one of this thread's connection objects. Django creates another when it needs one."""
    for alias in connections.settings:
        if getattr(_registry, alias, None) is database:
            del connections[alias]


def in_transaction() -> list[Database]:
    """Return this thread's connections that are inside `atomic()`, or have autocommit off."""
    return [
        database
        for database in of_this_thread()
        if database.in_atomic_block or not (database.autocommit or database.connection is None)
    ]


@contextmanager
def borrowed(databases: Iterable[Database]) -> Iterator[None]:
    """Use another thread's connections and transactions in this thread, while that one waits."""
    swaps = [(lent, connections[lent.alias]) for lent in databases]
    for lent, _ in swaps:
        lent.inc_thread_sharing()
        connections[lent.alias] = lent
    try:
        yield
    finally:
        for lent, original in swaps:
            connections[lent.alias] = original
            lent.dec_thread_sharing()
