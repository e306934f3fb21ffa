from celery import Celery, Task
from flask import Flask
from flask_sqlalchemy import SQLAlchemy

import redis_tasks
from flask_integration import RedisTasks

db = SQLAlchemy()


def create_app():
    app = Flask(__name__)
    app.config.from_object("config")
    db.init_app(app)
    RedisTasks(app)

    class InAppContext(Task):
        def __call__(self, *args, **kwargs):
            with app.app_context():
                return self.run(*args, **kwargs)

    celery_app = Celery(app.name, task_cls=InAppContext)
    celery_app.config_from_object(app.config["CELERY"])
    celery_app.set_default()
    app.extensions["celery"] = redis_tasks.celery.adopt(celery_app)
    import shop.tasks

    return app
