"""Gives each job what Django gives a request: working connections before, and a clean-up after."""

import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.core.cache import close_caches
from django.db import Error, connections

from django_integration.db import baseline, query_cancel, session_reuse, tenants
from django_integration.db.connections import (
    Database,
    borrowed,
    discard,
    in_transaction,
    misplaced,
    of_this_thread,
)
from redis_tasks.app.scope import JobScope
from redis_tasks.execution.attempt import current_attempt

T = TypeVar("T")
A = TypeVar("A")


class InlineScope(JobScope):
    """For a job that runs in its sender. A plain job uses the sender's connections."""

    def run(self, call: Callable[[A], T], argument: A) -> T:
        with _leaving_tenant():
            return call(argument)

    async def arun(self, call: Callable[[A], Awaitable[T]], argument: A) -> T:
        """Give the job's sync code a thread of its own, which starts only if there is such code."""
        async with ThreadSensitiveContext() as thread:
            if callers := in_transaction():  # the sender runs this event loop inside `atomic()`
                loan = ExitStack()
                for block in (borrowed(callers), _leaving_tenant()):
                    await sync_to_async(loan.enter_context)(block)
                try:
                    return await call(argument)
                finally:
                    await sync_to_async(loan.close)()
            try:
                return await call(argument)
            finally:
                if thread in SyncToAsync.context_to_thread_executor:
                    await sync_to_async(self.end_thread)()
                elif len(variables := copy_context()) > 1 + (current_attempt in variables):
                    close_caches()

    async def await_for_thread(self, coroutine: Awaitable[T]) -> T:
        return await self.arun(lambda awaited: awaited, coroutine)

    def is_database_error(self, error: BaseException) -> bool:
        return isinstance(error, Error)

    def end_thread(self) -> None:
        _release_connections(for_good=True)
        for database in list(of_this_thread()):
            discard(database)
        close_caches()


class WorkerScope(InlineScope):
    """For a job in a worker, which checks its thread's connections and releases them after."""

    def __init__(self) -> None:
        _adopt_connections()

    def run(self, call: Callable[[A], T], argument: A) -> T:
        for database in of_this_thread():
            if database.connection is not None or not _is_clean(database):
                _check_connections()
                break
        try:
            return call(argument)
        finally:
            for database in of_this_thread():
                if database.connection is not None or not _is_clean(database):
                    _release_connections(for_good=_ended_badly())
                    break
            # Django keeps its caches in context variables, and the job began with none.
            if len(variables := copy_context()) > (current_attempt in variables):
                close_caches()


def end_start_up() -> None:
    """Close the connections that imports have opened, which would otherwise stay open for ever."""
    for database in list(of_this_thread()):
        if not database.in_atomic_block:
            database.close()


@cache
def _adopt_connections() -> None:
    """Add what a worker needs to this thread's connections, and to all new ones."""

    def adopt(database: Database) -> Database:
        session_reuse.adopt(database)
        query_cancel.adopt(database)
        baseline.adopt(database)
        return database

    os.register_at_fork(after_in_child=session_reuse.forget_spares)
    create = connections.create_connection
    vars(connections)["create_connection"] = lambda alias: adopt(create(alias))
    for database in of_this_thread():
        adopt(database)


def _leaving_tenant() -> AbstractContextManager[None]:
    return tenants.in_public_schema() if tenants.are_in_use() else nullcontext()


def _is_clean(database: Database) -> bool:
    return not database.queries_log and baseline.is_untouched(database) and not misplaced()


def _ended_badly() -> bool:
    """Return whether the job may have left a connection in mid-query, or hidden from Django."""
    attempt = current_attempt.get()
    return attempt is not None and bool(attempt.interrupt or attempt.left_loop)


def _check_connections() -> None:
    for database in list(of_this_thread()):
        # A timeout may have cut the previous job's clean-up short.
        tenants.reset(database)
        if database.in_atomic_block:
            _release(database, for_good=False)
        database.close_if_unusable_or_obsolete()
        # A broken connection only costs a request a reload, but it would make a job dead.
        database.health_check_enabled = True


def _release_connections(for_good: bool) -> None:
    swapped = misplaced()
    for database in list(of_this_thread()):
        tenants.reset(database)
        is_changed = database in swapped or not baseline.holds(database)
        if database.connection is not None:
            with suppress(Error):  # the connection is closed even so, and the job's outcome stands
                _release(database, for_good or is_changed)
        database.queries_log.clear()
        if is_changed:
            discard(database)


def _release(database: Database, for_good: bool) -> None:
    if database.in_atomic_block:  # the job never left it, and Django would refuse to reconnect
        database.in_atomic_block = database.closed_in_transaction = False
        database.close()
    elif for_good or database.settings_dict["CONN_MAX_AGE"] == 0:
        session_reuse.close(database)
    else:
        database.close_if_unusable_or_obsolete()
