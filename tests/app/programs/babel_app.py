import logging

from flask import Flask, request
from flask_babel import Babel

from flask_integration import RedisTasks
from tests.support import ledger


class ErrorHandler(logging.Handler):
    def emit(self, record):
        ledger.record("logged", record.getMessage())


def create_app():
    app = Flask(__name__)
    app.config.from_object("config")
    RedisTasks(app)
    Babel(
        app,
        locale_selector=lambda: request.args["language"],
        timezone_selector=lambda: request.args["zone"],
    )
    app.logger.addHandler(handler := ErrorHandler(logging.ERROR))
    if app.config.get("LOG_TO_ROOT_TOO"):
        logging.root.addHandler(handler)
    app.add_url_rule("/orders", "orders", lambda: "")
    import shop.tasks

    return app
