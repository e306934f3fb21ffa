"""Gives each job what Django gives a request: sound connections before, and a clean-up after."""

import os
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.core.cache import close_caches
from django.db import Error, connections

from django_integration.db import query_cancel, session_reuse
from django_integration.db.connections import Database, borrowed, in_transaction, of_this_thread
from redis_tasks.execution.attempt import current_attempt

T = TypeVar("T")
A = TypeVar("A")


@cache
def adopt_connections() -> None:
    """In a worker: this thread's connections, and all that are made from now on."""

    def adopt(database: Database) -> Database:
        session_reuse.adopt(database)
        query_cancel.adopt(database)
        return database

    os.register_at_fork(after_in_child=session_reuse.forget_spares)
    create = connections.create_connection
    vars(connections)["create_connection"] = lambda alias: adopt(create(alias))
    for database in of_this_thread():
        adopt(database)


def run(call: Callable[[A], T], job: A) -> T:
    for database in of_this_thread():
        if database.connection is not None:
            _check_connections()
            break
    try:
        return call(job)
    except Error as error:
        query_cancel.raise_interrupt_from(error)
        raise
    finally:
        for database in of_this_thread():
            if database.connection is not None or database.queries_log:
                _release_connections(for_good=_ended_badly())
                break
        # Caches live in the job's context, which began empty.
        if len(context := copy_context()) > (current_attempt in context):
            close_caches()


async def arun(call: Callable[[A], Awaitable[T]], job: A) -> T:
    """The job's sync code gets a thread of its own, which starts only if there is any."""
    async with ThreadSensitiveContext() as thread:
        if callers := in_transaction():  # in a test that runs the loop on its own thread
            loan = ExitStack()
            await sync_to_async(loan.enter_context)(borrowed(callers))
            try:
                return await call(job)
            finally:
                await sync_to_async(loan.close)()
        try:
            return await call(job)
        except Error as error:
            query_cancel.raise_interrupt_from(error)
            raise
        finally:
            if thread in SyncToAsync.context_to_thread_executor:
                await sync_to_async(end_thread)()
            elif len(context := copy_context()) > 1 + (current_attempt in context):
                close_caches()


def end_start_up() -> None:
    """A query at import would otherwise keep its connection, or its place in a pool, for ever."""
    for database in list(of_this_thread()):
        if not database.in_atomic_block:
            database.close()


def _ended_badly() -> bool:
    """Then a connection may be in the middle of a query, or be out of the next job's sight."""
    run = current_attempt.get()
    return run is not None and bool(run.interrupt or run.left_loop)


def _check_connections() -> None:
    for database in list(of_this_thread()):
        if database.in_atomic_block:  # a timeout cut the last clean-up short
            _release(database, for_good=False)
        database.close_if_unusable_or_obsolete()
        database.health_check_enabled = True  # a user can reload a page, but a job would be dead


def end_thread() -> None:
    _release_connections(for_good=True)
    close_caches()


def _release_connections(for_good: bool) -> None:
    for database in list(of_this_thread()):
        if database.connection is not None:
            with suppress(Error):  # it is closed even so, and the job's outcome stands
                _release(database, for_good)
        database.queries_log.clear()


def _release(database: Database, for_good: bool) -> None:
    if database.in_atomic_block:  # never left: Django would refuse to connect again
        database.in_atomic_block = database.closed_in_transaction = False
        database.close()
    elif for_good or database.settings_dict["CONN_MAX_AGE"] == 0:
        session_reuse.close(database)
    else:
        database.close_if_unusable_or_obsolete()
