import sys

import pytest
from django.test import Client
from flask import Flask

import django_integration
import flask_integration
from redis_tasks.app.application import activate, current_app
from tests.conftest import _skip_if_missing
from tests.dashboard.browser import Browser
from tests.dashboard.visitor import Visitor
from tests.support.ports import HOST, free_port, is_listening
from tests.support.sources import combine, program
from tests.support.waiting import wait_until

DJANGO_ROOT = "/admin/django_integration/queue/"

TASKS = program(__file__, "failing")
DJANGO_CONFIG = """
    from tests.settings import INSTALLED_APPS, MIDDLEWARE, PASSWORD_HASHERS, TEMPLATES
    INSTALLED_APPS = [*INSTALLED_APPS, "shop"]
    DEBUG, ROOT_URLCONF, STATIC_URL = True, "tests.urls", "/static/"
"""
FLASK_SITE = """
    from app import create_app
    from flask_integration import dashboard

    app = create_app()
    app.register_blueprint(dashboard(authorize=lambda: True), url_prefix="/tasks")
"""
# So that a bulk change takes several requests, however fast the machine is.
SHORT_SLICES = """
    from redis_tasks.dashboard.changes import bulk
    bulk.SLICE_SECONDS = 0
"""


@pytest.fixture(autouse=True)
def keep_the_integration():
    """Setting up a Flask app makes it the whole process's."""
    previous = activate(django_integration.app)
    yield
    current_app().reset()
    activate(previous)


@pytest.fixture
def app(project):
    """Where the workers run. The dashboard, in this process, shares only Redis with them."""
    return project(TASKS)


@pytest.fixture
def config(redis_server):
    return {"URL": redis_server.url}


@pytest.fixture
def django_visitor(db, settings, config, django_user_model):
    """`django_visitor("view")` is a member of staff with those permissions."""
    from django.contrib.auth.models import Permission

    settings.REDIS_TASKS = config

    def log_in(*permissions, is_staff=True):
        user = django_user_model.objects.create_user("ada", is_staff=is_staff)
        names = [f"{name}_queue" for name in permissions]
        user.user_permissions.set(Permission.objects.filter(codename__in=names))
        client = Client(enforce_csrf_checks=True)
        client.force_login(user)
        return Visitor(client, DJANGO_ROOT)

    return log_in


@pytest.fixture
def flask_visitor(config):
    """Takes the arguments of `dashboard()`, and a function that sets the app up further."""

    def visit(authorize=lambda: True, set_up=lambda app: None, prefix="/tasks", **more):
        app = Flask(__name__)
        app.config["REDIS_TASKS"] = config
        flask_integration.RedisTasks(app)
        app.register_blueprint(flask_integration.dashboard(authorize, **more), url_prefix=prefix)
        set_up(app)
        return Visitor(app.test_client(), f"{prefix}/")

    return visit


@pytest.fixture
def visitor(flask_visitor):
    """Someone who may do anything, for tests in which the framework doesn't matter."""
    return flask_visitor()


# pytest-django creates tables only if it can see at collection that a test needs them.
@pytest.fixture(params=[pytest.param("django", marks=pytest.mark.django_db), "flask"])
def visitor_of(request):
    """`visitor_of("view")` or `visitor_of("change")`, in each framework."""
    visit = request.getfixturevalue(f"{request.param}_visitor")
    if request.param == "django":
        return visit
    return lambda right: visit(authorize_changes=lambda: right == "change")


@pytest.fixture(scope="module")
def chromium():
    with _skip_if_missing():
        browser = Browser()
    with browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.emulate(1280, 800)
    chromium.get_log("browser")
    yield chromium
    chromium.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
    chromium.get("about:blank")


@pytest.fixture
def serve(project, browser, visitor):
    """Starts an app's web server, and opens its dashboard. This process shares its Redis."""

    def serve(front_end="flask", source=""):
        port, source = free_port(), combine(TASKS, SHORT_SLICES, source)
        if front_end == "flask":
            app = project(source, "flask", files={"web.py": FLASK_SITE})
            app.start("web", [sys.executable, "-m", "flask", "--app", "web", "run", "--port", port])
        else:
            app = project(
                source, "django", config=DJANGO_CONFIG, files={"shop/admin.py": "import shop.tasks"}
            )
            app.migrate()
            app.run("from django.contrib.auth.models import User")
            app.run("User.objects.create_superuser('ada', password='for tests').pk")
            app.start(
                "web", [sys.executable, "manage.py", "runserver", "--noreload", f"{HOST}:{port}"]
            )
        wait_until(lambda: is_listening(port), "the web server")
        browser.get(f"http://{HOST}:{port}{'/tasks' if front_end == 'flask' else DJANGO_ROOT}")
        if front_end == "django":
            browser.sign_in()
        browser.wait_for("Throughput")
        return app

    return serve
