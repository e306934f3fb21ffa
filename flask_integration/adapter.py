"""Flask's implementation of `Framework`: the app's config, transactions and app context."""

import logging
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from functools import cache, partial
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from flask import Flask, appcontext_pushed

from flask_integration.commands import worker_command
from redis_tasks.app.framework import Framework
from redis_tasks.app.propagation import Propagator
from redis_tasks.app.scope import JobScope
from redis_tasks.app.transactions import Transactions
from redis_tasks.broker import RedisBroker
from redis_tasks.config.options import Options
from redis_tasks.config.settings import DEFAULT_URL, Settings, read_settings
from redis_tasks.errors import ConfigurationError
from redis_tasks.execution.attempt import Attempt
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.outbox import OutboxDatabase
from redis_tasks.protocol.transport import Transport
from redis_tasks.tasks.declaration import APP_TASK_FINDERS
from redis_tasks.tasks.registry import registry
from redis_tasks.tasks.spec import TaskSpec
from redis_tasks.utils.log import log

T = TypeVar("T")
A = TypeVar("A")


class FlaskFramework(Framework):
    command_names = "flask worker", "flask tasks"

    instances = 0  # most processes have one app, and skip the work of telling apps apart

    def __init__(self, app: Flask) -> None:
        super().__init__()
        self._app = app
        self._has_seen_extension = False
        FlaskFramework.instances += 1
        # The app may set up SQLAlchemy after this extension, so each app context looks again.
        appcontext_pushed.connect(self._set_up_sqlalchemy, app)
        self._set_up_sqlalchemy(app)

    def config(self) -> Any:
        return self._app.config.get("REDIS_TASKS", {})

    def url_setting(self) -> Any:
        return self._app.config.get("REDIS_TASKS_URL")

    def timezone(self) -> str:
        """Return Flask-Babel's zone, since Flask has none of its own."""
        return str(self._app.config.get("BABEL_DEFAULT_TIMEZONE") or super().timezone())

    def import_tasks(self, settings: Settings) -> None:
        super().import_tasks(settings)
        registry.update(_tasks_of(self._app) or {})  # the factory may have made a later app too
        self._set_up_sqlalchemy(self._app)
        if "sqlalchemy" in sys.modules:
            from flask_integration.db import query_cancel

            query_cancel.watch()

    def worker_command(self) -> list[str]:
        return worker_command(self._app)

    def transactions(self, settings: Settings, transport: Transport) -> Transactions:
        if not _has_sqlalchemy():
            return _LateTransactions(transport, partial(self.transactions, settings, transport))
        from flask_integration.db.transactions import OutboxTransactions, SqlAlchemyTransactions

        self._set_up_sqlalchemy(self._app)
        if settings.outbox and isinstance(transport, RedisBroker):
            return OutboxTransactions(self._app, transport)
        return SqlAlchemyTransactions(self._app, transport)

    def outbox_databases(self) -> Sequence[OutboxDatabase]:
        if not _has_sqlalchemy():
            return ()
        from flask_integration.db import extensions

        return extensions.outbox_databases(self._app)

    def propagators(self) -> Sequence[Propagator]:
        if "babel" not in self._app.extensions:
            return ()
        from flask_integration.babel import Language, TimeZone

        return Language(), TimeZone()

    def logger(self) -> logging.Logger:
        return self._app.logger

    def worker_scope(self) -> JobScope:
        self._set_up_sqlalchemy(self._app)
        appcontext_pushed.disconnect(
            self._set_up_sqlalchemy
        )  # a receiver would slow every job down
        return _AppContextScope(self._app)

    def _set_up_sqlalchemy(self, app: Flask) -> None:
        """Follow SQLAlchemy's transactions once the app has imported it."""
        if not _has_sqlalchemy():
            return
        from flask_integration.db import extensions, listeners

        listeners.watch()
        if "alembic" in sys.modules:
            from flask_integration.db import migrations

            migrations.watch()
        if "sqlalchemy" in app.extensions and not self._has_seen_extension:
            self._has_seen_extension = True
            appcontext_pushed.disconnect(self._set_up_sqlalchemy)
            if self._wants_outbox():
                extensions.add_outbox(app)

    def _wants_outbox(self) -> bool:
        """Read `OUTBOX` alone. The app may not have loaded the rest of its config yet."""
        try:
            given = {k: v for k, v in dict(self.config()).items() if k.strip().lower() == "outbox"}
            return read_settings(given, DEFAULT_URL).outbox
        except (ValueError, TypeError, AttributeError):  # its first use reports a bad setting
            return True


class _LateTransactions(Transactions):
    """Stands in until the app imports SQLAlchemy, if it ever does."""

    def __init__(self, transport: Transport, on_import: Callable[[], Transactions]) -> None:
        super().__init__(transport)
        self._on_import = on_import

    def defer(self, jobs: Sequence[OutgoingJob], options: Options) -> bool:
        if not _has_sqlalchemy():
            return super().defer(jobs, options)
        real = self._on_import()
        for name in ("defer", "send_now", "after_commit", "pending"):
            setattr(self, name, getattr(real, name))
        return real.defer(jobs, options)


def _has_sqlalchemy() -> bool:
    """Return whether the app has imported a version of SQLAlchemy that can be followed."""
    version = getattr(sys.modules.get("sqlalchemy"), "__version__", None)
    if version and version.startswith("1."):
        _refuse_sqlalchemy(version)
        return False
    return version is not None


@cache
def _refuse_sqlalchemy(version: str) -> None:
    problem = f"jobs can follow transactions only in SQLAlchemy 2.0 or later, not in {version}"
    if "flask_sqlalchemy" in sys.modules:
        raise ConfigurationError(f"{problem}. Upgrade SQLAlchemy.")
    log.warning("%s. They are sent at once.", problem)


class _AppContextScope(JobScope):
    """Runs each job in an app context of its own."""

    def __init__(self, app: Flask) -> None:
        self._app = app

    def run(self, call: Callable[[A], T], argument: A) -> T:
        if FlaskFramework.instances > 1:
            self._use_own_task(argument)
        with self._app.app_context():
            return call(argument)

    async def arun(self, call: Callable[[A], Awaitable[T]], argument: A) -> T:
        if FlaskFramework.instances > 1:
            self._use_own_task(argument)
        if any(map(iscoroutinefunction, self._app.teardown_appcontext_funcs)):
            return await _tear_down_in_a_thread(self._app, call(argument))
        with self._app.app_context():
            return await call(argument)

    def is_database_error(self, error: BaseException) -> bool:
        errors = sys.modules.get("sqlalchemy.exc")
        return errors is not None and isinstance(error, errors.SQLAlchemyError)

    def _use_own_task(self, attempt: object) -> None:
        """Switch to this app's copy of the task. The registry has only the latest factory run's."""
        if not isinstance(attempt, Attempt) or (task := attempt.task) is None:
            return
        if own := (_tasks_of(self._app) or {}).get(task.name):
            attempt.task = own.resolve(task.settings)


def _tasks_of(value: Any) -> dict[str, TaskSpec] | None:
    """Return the tasks that were declared while this app was set up, or None if it isn't an app."""
    if not issubclass(type(value), Flask):  # `isinstance` would wake lazy objects
        return None
    tasks: dict[str, TaskSpec] = vars(value).setdefault("_redis_tasks", {})
    return tasks


APP_TASK_FINDERS.append(_tasks_of)


async def _tear_down_in_a_thread(app: Flask, job: Awaitable[T]) -> T:
    """Await a job in an app context that has an `async def` teardown function.

    Flask can't run such a function in a thread that has an event loop, so another thread does.
    """
    import asyncio

    app_context, variables, error = app.app_context(), copy_context(), None
    variables.run(app_context.push)  # it can be popped only in the same `contextvars` context
    for variable, value in variables.items():
        variable.set(value)
    try:
        return await job
    except BaseException as caught:
        error = caught
        raise
    finally:
        await asyncio.to_thread(variables.run, app_context.pop, error)
