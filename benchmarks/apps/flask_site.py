from flask import Flask
from work import case

from flask_integration import RedisTasks

app = Flask(__name__)
app.config["REDIS_TASKS"] = {"URL": case.url, "IMPORTS": [case.app]}
RedisTasks(app)
