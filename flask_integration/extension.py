"""How Flask plugs in: the app's config, its commands, and an app context around each job."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from flask import Flask, appcontext_pushed, current_app, has_app_context

from flask_integration.commands import add_commands, worker_command
from redis_tasks.app.application import Integration, activate, refuse_configured
from redis_tasks.config.options import Options
from redis_tasks.execution.attempt import Attempt
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.tasks.registry import APP_TASKS, Tasks, registry

T = TypeVar("T")
A = TypeVar("A")


class RedisTasks:
    """The extension. One instance can serve several apps, each with its own config."""

    def __init__(self, app: Flask | None = None) -> None:
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        refuse_configured("a Flask app", "the app's config")
        integration = app.extensions["redis_tasks"] = FlaskIntegration(app)
        add_commands(app, integration)
        activate(integration)  # for code that runs outside any app context


class FlaskIntegration(Integration):
    _made = 0

    def __init__(self, app: Flask) -> None:
        super().__init__()
        self.app = app
        FlaskIntegration._made += 1
        self._expects_sqlalchemy = True  # which the app may set up after us
        appcontext_pushed.connect(self._watch_sessions, app)
        self._watch_sessions(app)

    def config(self) -> Any:
        return self.app.config.get("REDIS_TASKS", {})

    def url_setting(self) -> Any:
        return self.app.config.get("REDIS_TASKS_URL")

    def here(self) -> Integration:
        if self._made == 1 or not has_app_context():
            return self
        found: Integration = current_app.extensions.get("redis_tasks", self)
        return found

    def timezone(self) -> str:
        """Flask has no zone of its own, so this is Flask-Babel's."""
        return str(self.app.config.get("BABEL_DEFAULT_TIMEZONE") or super().timezone())

    def import_tasks(self) -> None:
        super().import_tasks()
        registry.update(_tasks_of(self.app) or {})  # the factory may have made a later app too
        if "sqlalchemy" in sys.modules:
            from flask_integration import query_cancel

            query_cancel.watch()

    def worker_command(self) -> list[str]:
        return worker_command(self.app)

    def send(self, parcels: Sequence[OutgoingJob], options: Options) -> None:
        wait = options.on_commit
        if wait is False or not self._hold(self.deliver_held, parcels, always=bool(wait)):
            self.deliver(parcels)

    def after_commit(self, action: Callable[[], None]) -> bool:
        return self._hold(lambda _: action(), (), always=False)

    def is_uncommitted(self, job_id: str) -> bool:
        if (session := self._session()) is None:
            return False
        from flask_integration import sqlalchemy

        return sqlalchemy.is_held(session, job_id)

    def run(self, call: Callable[[A], T], job: A) -> T:
        if self._expects_sqlalchemy:
            self._watch_sessions(self.app, last_chance=True)
        if self._made > 1:
            self._use_own_task(job)
        try:
            with self.app.app_context():
                return call(job)
        except Exception as error:
            _raise_interrupt_from(error)
            raise

    async def arun(self, call: Callable[[A], Awaitable[T]], job: A) -> T:
        if self._expects_sqlalchemy:
            self._watch_sessions(self.app, last_chance=True)
        if self._made > 1:
            self._use_own_task(job)
        try:
            if any(map(iscoroutinefunction, self.app.teardown_appcontext_funcs)):
                return await _tear_down_in_a_thread(self.app, call(job))
            with self.app.app_context():
                return await call(job)
        except Exception as error:
            _raise_interrupt_from(error)
            raise

    def _use_own_task(self, job: object) -> None:
        """Each run of a factory declares its tasks anew, and the registry has only the last."""
        tasks = _tasks_of(self.app)
        if tasks and isinstance(job, Attempt) and job.task and (own := tasks.get(job.task.name)):
            own.plan()
            job.task = own

    def _session(self) -> Any:
        db = self.app.extensions.get("sqlalchemy")
        return db.session if db is not None and has_app_context() else None

    def _hold(
        self, action: Callable[[Any], None], parcels: Sequence[OutgoingJob], always: bool
    ) -> bool:
        if (session := self._session()) is None:
            return False
        from flask_integration import sqlalchemy

        return sqlalchemy.hold(session, action, parcels, always=always)

    def _watch_sessions(self, app: Flask, last_chance: bool = False) -> None:
        if found := "flask_sqlalchemy" in sys.modules:
            from flask_integration import sqlalchemy

            sqlalchemy.watch()
        if found or last_chance:  # a receiver would slow every job down
            appcontext_pushed.disconnect(self._watch_sessions)
            self._expects_sqlalchemy = False


def _raise_interrupt_from(error: Exception) -> None:
    if query_cancel := sys.modules.get("flask_integration.query_cancel"):
        query_cancel.raise_interrupt_from(error)


def _tasks_of(value: Any) -> Tasks | None:
    """The tasks that were declared while this app was set up, or None if it isn't an app."""
    if not issubclass(type(value), Flask):  # `isinstance` would wake lazy objects
        return None
    tasks: Tasks = vars(value).setdefault("_redis_tasks", {})
    return tasks


APP_TASKS.append(_tasks_of)


async def _tear_down_in_a_thread(app: Flask, job: Awaitable[T]) -> T:
    """Flask can't run an `async def` teardown function in a thread that has an event loop."""
    import asyncio

    app_context, variables, error = app.app_context(), copy_context(), None
    variables.run(app_context.push)  # only the same variables can pop it
    for variable, value in variables.items():
        variable.set(value)
    try:
        return await job
    except BaseException as caught:
        error = caught
        raise
    finally:
        await asyncio.to_thread(variables.run, app_context.pop, error)
