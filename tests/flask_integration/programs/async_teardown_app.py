import os

from flask import Flask, g

from flask_integration import RedisTasks
from tests.support import ledger

jobs = RedisTasks()


def create_app():
    app = Flask(__name__)
    jobs.init_app(app)
    app.config.from_object("config")  # after the extension
    app.config["SHOP"] = os.environ.get("SHOP", "unnamed")

    @app.teardown_appcontext
    async def tear_down(error):
        if "shop" in g:
            ledger.record("teardown", repr(error))

    return app
