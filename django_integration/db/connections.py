"""The calling thread's database connections."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper as Database

__all__ = ["Database", "borrowed", "in_transaction", "of_this_thread"]

# Every send and every job looks at these, and `connections.all()` takes longer than a small job.
# So read the thread-local behind it, for as long as asgiref keeps one there.
_local = getattr(vars(connections)["_connections"], "_storage", None)
_readable = isinstance(_local, threading.local)


def of_this_thread() -> Iterable[Database]:
    """Those that exist, connected or not. Unlike Django, it also sees them from a coroutine."""
    mine = _local.__dict__ if _readable else {}
    if _readable and "cvar" not in mine:  # where asgiref keeps those that coroutines asked for
        return mine.values()
    found = [*mine.values(), *connections.all(initialized_only=True)]
    if "cvar" in mine:  # Django no longer sees those once the event loop has gone
        found += [getattr(mine["cvar"], alias, None) for alias in connections]
    return {database: None for database in found if isinstance(database, Database)}


def in_transaction() -> list[Database]:
    """Those inside `atomic()`, or with autocommit turned off."""
    return [
        database
        for database in of_this_thread()
        if database.in_atomic_block or not (database.autocommit or database.connection is None)
    ]


@contextmanager
def borrowed(databases: Iterable[Database]) -> Iterator[None]:
    """Use another thread's connections here, and so its transactions, while it waits for us."""
    swaps = [(theirs, connections[theirs.alias]) for theirs in databases]
    for theirs, _ in swaps:
        theirs.inc_thread_sharing()
        connections[theirs.alias] = theirs
    try:
        yield
    finally:
        for theirs, ours in swaps:
            connections[theirs.alias] = ours
            theirs.dec_thread_sharing()
