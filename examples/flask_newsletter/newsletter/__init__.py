"""A newsletter's sign-up service. Run it with `flask --app newsletter ...`."""

from pathlib import Path

from flask import Flask

from flask_integration import RedisTasks, dashboard
from newsletter.models import db
from newsletter.views import api, is_operator

redis_tasks = RedisTasks()


def create_app():
    app = Flask(__name__)
    app.config["DATA_DIR"] = app.instance_path
    # Redis is at $REDIS_TASKS_URL, or else on localhost. A "URL" key here would override both.
    app.config["REDIS_TASKS"] = {"PREFIX": "newsletter"}
    app.config.from_prefixed_env()

    data_dir = Path(app.config["DATA_DIR"]).resolve()
    data_dir.mkdir(parents=True, exist_ok=True)
    app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{data_dir / 'newsletter.sqlite3'}"

    db.init_app(app)
    redis_tasks.init_app(app)
    app.register_blueprint(api)
    app.register_blueprint(dashboard(authorize=is_operator), url_prefix="/tasks")

    @app.cli.command("init-db")
    def init_db():
        """Create the tables."""
        db.create_all()

    return app
