import pytest
from django.test import Client
from flask import Flask

import django_integration
import flask_integration
from redis_tasks.app.application import activate, current_app
from tests.dashboard.visitor import Visitor
from tests.support.sources import program

DJANGO_ROOT = "/admin/django_integration/queue/"

TASKS = program(__file__, "failing")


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
