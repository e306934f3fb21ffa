"""What differs between a plain, a Django and a Flask app: its files and its commands.

In all three the tasks live in `shop/tasks.py`, and `config.py` holds `REDIS_TASKS`.
"""

import dataclasses
import sys
import sysconfig
from pathlib import Path

REDIS_TASKS_COMMAND = Path(sysconfig.get_path("scripts"), "redis-tasks")


@dataclasses.dataclass(frozen=True)
class FrontEnd:
    package: str  # where `task` comes from
    files: dict
    config: str  # the framework's settings, in config.py
    worker: list
    verbs: list
    boot: str  # loads the app in a snippet's process


PLAIN = FrontEnd(
    package="redis_tasks",
    files={
        "shop/__init__.py": """
            import config
            from redis_tasks import configure

            configure(**{key.lower(): value for key, value in config.REDIS_TASKS.items()})
        """
    },
    config="",
    worker=[REDIS_TASKS_COMMAND, "worker", "shop.tasks"],
    verbs=[REDIS_TASKS_COMMAND],
    boot="",
)

DJANGO = FrontEnd(
    package="django_integration",
    files={
        "shop/__init__.py": "",
        "manage.py": """
            import os
            import sys

            from django.core.management import execute_from_command_line

            if __name__ == "__main__":
                os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config")
                execute_from_command_line(sys.argv)
        """,
    },
    config="""
        SECRET_KEY = "for tests"
        INSTALLED_APPS = ["django_integration", "shop"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
        DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
        TIME_ZONE = "UTC"
    """,
    worker=[sys.executable, "manage.py", "runworker"],
    verbs=[sys.executable, "manage.py", "tasks"],
    boot="""
        import os, django
        os.environ["DJANGO_SETTINGS_MODULE"] = "config"
        django.setup()
    """,
)

FLASK = FrontEnd(
    package="flask_integration",
    files={
        "shop/__init__.py": "",
        "app.py": """
            from flask import Flask
            from flask_integration import RedisTasks

            def create_app():
                app = Flask(__name__)
                app.config.from_object("config")
                RedisTasks().init_app(app)
                import shop.tasks
                return app
        """,
    },
    config="",
    worker=[sys.executable, "-m", "flask", "worker"],
    verbs=[sys.executable, "-m", "flask", "tasks"],
    boot="""
        from app import create_app
        app = create_app()
        app.app_context().push()
    """,
)

FRONT_ENDS = {"plain": PLAIN, "django": DJANGO, "flask": FLASK}
