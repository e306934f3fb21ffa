import os

import shop.tasks
from flask import Flask

from flask_integration import RedisTasks


def build(name=None):
    app = Flask(__name__)
    app.config.from_object("config")
    app.config["SHOP_NAME"] = name or os.environ["SHOP_NAME"]
    RedisTasks(app)
    return app
