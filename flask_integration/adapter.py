"""Flask's implementation of `Framework`: the app's config, its session, and its app context."""

import logging
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from flask import Flask, appcontext_pushed, has_app_context

from flask_integration.commands import worker_command
from redis_tasks.app.framework import Framework
from redis_tasks.app.propagation import Propagator
from redis_tasks.app.scope import JobScope
from redis_tasks.app.transactions import Transactions
from redis_tasks.config.options import Options
from redis_tasks.config.settings import Settings
from redis_tasks.execution.attempt import Attempt
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.transport import Transport
from redis_tasks.tasks.declaration import APP_TASK_FINDERS
from redis_tasks.tasks.registry import registry
from redis_tasks.tasks.spec import TaskSpec

T = TypeVar("T")
A = TypeVar("A")


class FlaskFramework(Framework):
    instances = 0  # most processes have one app, and skip the work of telling apps apart

    def __init__(self, app: Flask) -> None:
        super().__init__()
        self._app = app
        FlaskFramework.instances += 1
        # The app may set up Flask-SQLAlchemy after this extension, so each app context looks again.
        appcontext_pushed.connect(self._watch_sessions, app)
        self._watch_sessions(app)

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
        if "sqlalchemy" in sys.modules:
            from flask_integration import query_cancel

            query_cancel.watch()

    def worker_command(self) -> list[str]:
        return worker_command(self._app)

    def transactions(self, settings: Settings, transport: Transport) -> Transactions:
        return _SessionTransactions(self._app, transport)

    def propagators(self) -> Sequence[Propagator]:
        if "babel" not in self._app.extensions:
            return ()
        from flask_integration.babel import Language, TimeZone

        return Language(), TimeZone()

    def logger(self) -> logging.Logger:
        return self._app.logger

    def worker_scope(self) -> JobScope:
        self._watch_sessions(self._app)
        appcontext_pushed.disconnect(self._watch_sessions)  # a receiver would slow every job down
        return _AppContextScope(self._app)

    def _watch_sessions(self, app: Flask) -> None:
        if "flask_sqlalchemy" in sys.modules:
            from flask_integration import sqlalchemy

            sqlalchemy.watch()
            appcontext_pushed.disconnect(self._watch_sessions)


class _SessionTransactions(Transactions):
    """Follows Flask-SQLAlchemy's session. SQLAlchemy is imported only if the app has one."""

    def __init__(self, app: Flask, transport: Transport) -> None:
        super().__init__(transport)
        self._app = app

    def defer(self, jobs: Sequence[OutgoingJob], options: Options) -> bool:
        if options.on_commit is False or (session := self._session()) is None:
            return False
        from flask_integration import sqlalchemy

        return sqlalchemy.hold(session, self.send_committed, jobs, always=bool(options.on_commit))

    def after_commit(self, action: Callable[[], None]) -> bool:
        if (session := self._session()) is None:
            return False
        from flask_integration import sqlalchemy

        return sqlalchemy.hold(session, lambda _: action())

    def pending(self, job_id: str) -> OutgoingJob | None:
        if (session := self._session()) is None:
            return None
        from flask_integration import sqlalchemy

        return sqlalchemy.find_held(session, job_id)

    def _session(self) -> Any:
        db = self._app.extensions.get("sqlalchemy")
        return db.session if db is not None and has_app_context() else None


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
