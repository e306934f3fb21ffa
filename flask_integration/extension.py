"""How Flask plugs in: the app's config, its commands, and an app context around each job."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from flask import Flask, appcontext_pushed, current_app, has_app_context

from flask_integration.commands import add_commands, worker_command
from redis_tasks.broker.messages import Parcel
from redis_tasks.integration import Integration, activate
from redis_tasks.options import Options

T = TypeVar("T")
A = TypeVar("A")


class RedisTasks:
    """The extension. One instance can serve several apps, each with its own config."""

    def __init__(self, app: Flask | None = None) -> None:
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        integration = app.extensions["redis_tasks"] = FlaskIntegration(app)
        add_commands(app, integration)
        activate(integration)  # for code that runs outside any app context


class FlaskIntegration(Integration):
    def __init__(self, app: Flask) -> None:
        super().__init__()
        self.app = app
        self._expects_sqlalchemy = True  # which the app may set up after us
        appcontext_pushed.connect(self._watch_sessions, app)
        self._watch_sessions(app)

    def config(self) -> Any:
        return self.app.config.get("REDIS_TASKS", {})

    def here(self) -> Integration:
        found: Integration = (
            current_app.extensions.get("redis_tasks", self) if has_app_context() else self
        )
        return found

    def worker_command(self) -> list[str]:
        return worker_command(self.app)

    def send(self, parcels: Sequence[Parcel], options: Options) -> None:
        wait = options.on_commit
        if wait is False or not self._hold(self.deliver, parcels, always=bool(wait)):
            self.deliver(parcels)

    def after_commit(self, action: Callable[[], None]) -> bool:
        return self._hold(lambda _: action(), (), always=False)

    def run(self, call: Callable[[A], T], job: A) -> T:
        if self._expects_sqlalchemy:
            self._watch_sessions(self.app, last_chance=True)
        with self.app.app_context():
            return call(job)

    async def arun(self, call: Callable[[A], Awaitable[T]], job: A) -> T:
        if self._expects_sqlalchemy:
            self._watch_sessions(self.app, last_chance=True)
        with self.app.app_context():
            return await call(job)

    def _hold(self, action: Callable[[Any], None], parcels: Sequence[Parcel], always: bool) -> bool:
        db = self.app.extensions.get("sqlalchemy")
        if db is None or not has_app_context():
            return False
        from flask_integration import sessions

        return sessions.hold(db.session, action, parcels, always=always)

    def _watch_sessions(self, app: Flask, last_chance: bool = False) -> None:
        if found := "flask_sqlalchemy" in sys.modules:
            from flask_integration import sessions

            sessions.watch()
        if found or last_chance:  # a receiver would slow every job down
            appcontext_pushed.disconnect(self._watch_sessions)
            self._expects_sqlalchemy = False
