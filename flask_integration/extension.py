"""The Flask extension, which gives each Flask app an `App` and its commands."""

from flask import Flask, current_app, has_app_context

from flask_integration.adapter import FlaskFramework
from flask_integration.commands import add_commands
from redis_tasks.app.application import App, activate, refuse_configured


class RedisTasks:
    """The extension. One instance can serve several apps, each with its own config."""

    def __init__(self, app: Flask | None = None) -> None:
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        refuse_configured("a Flask app", "the app's config")
        tasks_app = app.extensions["redis_tasks"] = FlaskApp(FlaskFramework(app))
        add_commands(app, tasks_app)
        activate(tasks_app)  # code that runs outside any app context uses this one


class FlaskApp(App):
    def select(self) -> App:
        if FlaskFramework.instances == 1 or not has_app_context():
            return self
        found: App = current_app.extensions.get("redis_tasks", self)
        return found
