"""How Flask plugs in: the app's config, its commands, and an app context around each job."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from flask import Flask, current_app, has_app_context

from flask_integration.commands import add_commands
from redis_tasks.integration import Integration, activate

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

    def config(self) -> Any:
        return self.app.config.get("REDIS_TASKS", {})

    def here(self) -> Integration:
        found: Integration = (
            current_app.extensions.get("redis_tasks", self) if has_app_context() else self
        )
        return found

    def worker_command(self) -> list[str]:
        return [sys.executable, "-m", "flask", "--app", self.app.import_name, "worker"]

    def run(self, call: Callable[[A], T], job: A) -> T:
        with self.app.app_context():
            return call(job)

    async def arun(self, call: Callable[[A], Awaitable[T]], job: A) -> T:
        with self.app.app_context():
            return await call(job)
