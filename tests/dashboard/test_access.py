"""Who may look, who may change, and what mounting the dashboard costs an app."""

import io
import re
from contextvars import ContextVar
from types import SimpleNamespace

import pytest
from django.contrib.admin import AdminSite
from django.core.management import call_command
from django.urls import path as route
from flask import abort, redirect
from flask_babel import LazyString
from flask_wtf import CSRFProtect
from werkzeug.exceptions import HTTPException, Unauthorized
from werkzeug.local import LocalProxy

import flask_integration
from django_integration.admin import QueueAdmin
from django_integration.models import Queue
from redis_tasks import ConfigurationError, admin, send
from redis_tasks.dashboard.changes import CHANGES
from redis_tasks.dashboard.pages import PAGES

PATHS = [f"{path}/" if path else "" for path in (*PAGES, *CHANGES)]


def is_paused():
    return admin.status()["queues"]["default"]["paused"]


def test_django_sends_all_but_staff_to_its_login(django_visitor):
    visitor = django_visitor("view", "change", is_staff=False)
    for _ in ("logged in", "anonymous"):
        for path in PATHS:
            assert visitor.open(path).headers["Location"].startswith("/admin/login/")
        visitor.client.logout()


def test_django_refuses_staff_without_the_permission(django_visitor):
    visitor = django_visitor()
    assert {visitor.open(path).status for path in PATHS} == {403}
    assert "Queues" not in visitor.get("/admin/").links


def test_the_admins_index_leads_to_the_dashboard_and_back(django_visitor):
    visitor = django_visitor("view")
    index = visitor.get("/admin/")
    assert index.links["Queues"] == "/admin/django_integration/queue/"
    assert visitor.follow(index, "Queues").links["Admin"] == "/admin/"


def test_it_mounts_on_an_admin_site_of_ones_own(django_visitor, settings):
    site = AdminSite("office")
    site.register(Queue, QueueAdmin)
    settings.ROOT_URLCONF = type("Urls", (), {"urlpatterns": [route("office/", site.urls)]})
    visitor = django_visitor("change")
    page = visitor.press(visitor.follow(visitor.get("/office/"), "Queues"), "Pause default")
    assert (page.links["Admin"], is_paused()) == ("/office/", True)


@pytest.mark.parametrize("prefix", ["", "/deep/down"])
def test_flask_serves_the_style_and_the_script_under_any_prefix(flask_visitor, prefix):
    visitor = flask_visitor(prefix=prefix)
    urls = re.findall(r'(?:stylesheet" href|script src)="(.*?)"', visitor.open().html)
    assert [visitor.client.get(url).mimetype for url in urls] == ["text/css", "text/javascript"]


@pytest.mark.django_db
def test_the_model_behind_the_permissions_upsets_no_command():
    call_command("makemigrations", "--check", "--dry-run", stdout=io.StringIO())
    call_command("dumpdata", "django_integration", stdout=(dump := io.StringIO()))
    assert dump.getvalue().strip() == "[]"


def test_flask_needs_a_function_to_authorize():
    with pytest.raises(TypeError, match="authorize"):
        flask_integration.dashboard()
    for wrong in (None, True):
        with pytest.raises(ConfigurationError, match="authorize"):
            flask_integration.dashboard(authorize=wrong)


def proxy(value):
    return LocalProxy(lambda: value)


async def agree():
    return True


async def stream():
    yield "Please log in"


USER = SimpleNamespace(is_authenticated=True)
ANONYMOUS = SimpleNamespace(is_authenticated=False)
REFUSALS = {
    "False": (lambda: False, 403),
    "None": (lambda: None, 403),
    "string": (lambda: "Please log in", 403),
    "lazy string": (lambda: LazyString(str, "Please log in"), 403),
    "bytes": (lambda: b"Please log in", 403),
    "bytearray": (lambda: bytearray(b"Please log in"), 403),
    "dict": (lambda: {"error": "Please log in"}, 403),
    "dict that is not JSON": (lambda: {"error": object()}, 403),
    "list": (lambda: ["Please log in"], 403),
    "generator": (lambda: (line for line in ["Please log in"]), 403),
    "async generator": (lambda: stream(), 403),
    "coroutine": (lambda: agree(), 403),
    "tuple": (lambda: ("no", 401), 401),
    "empty tuple": (lambda: (), 403),
    "response": (lambda: redirect("/login"), 302),
    "WSGI app": (lambda: lambda environ, start_response: [], 403),
    "HTTP error": (lambda: Unauthorized(), 401),
    "abort": (lambda: abort(401), 401),
    "HTTP error class": (lambda: Unauthorized, 401),
    "HTTP error without a code": (lambda: HTTPException(), 403),
    "other error": (lambda: PermissionError("no"), 403),
    "anonymous user": (lambda: ANONYMOUS, 403),
    "anonymous user with a method": (lambda: SimpleNamespace(is_authenticated=lambda: False), 403),
    "proxy to an anonymous user": (lambda: proxy(ANONYMOUS), 403),
    "proxy to a proxy to a string": (lambda: proxy(proxy("Please log in")), 403),
    "proxy to a response": (lambda: proxy(redirect("/login")), 302),
    "proxy to None": (lambda: proxy(None), 403),
    "unbound proxy": (lambda: LocalProxy(ContextVar("user")), 403),
}


@pytest.mark.parametrize(("check", "status"), REFUSALS.values(), ids=REFUSALS)
def test_flask_refuses_in_the_way_that_authorize_does(flask_visitor, check, status):
    visitor = flask_visitor(check)
    assert {visitor.open(path).status for path in PATHS} == {status}
    assert visitor.post("/tasks/pause/", {"queue": "default"}).status == status


@pytest.mark.parametrize("refusal", REFUSALS)
def test_any_refusal_of_changes_makes_flask_read_only(flask_visitor, refusal):
    visitor = flask_visitor(authorize_changes=REFUSALS[refusal][0])
    page = visitor.open()
    assert (page.status, page.forms) == (200, {})
    [token] = cookies_of(visitor.client)
    page = visitor.post("/tasks/pause/", {"csrf_token": token, "queue": "default"})
    assert (page.status, "not change them" in page.text, is_paused()) == (403, True, False)


@pytest.mark.parametrize("body", ["Log in", b"Log in", {"error": "Log in"}, proxy("Log in")])
def test_flask_sends_the_words_of_a_refusal(flask_visitor, body):
    response = flask_visitor(lambda: body).client.get("/tasks/")
    assert response.status_code == 403
    assert response.json == body if isinstance(body, dict) else response.text == "Log in"


@pytest.mark.parametrize("answer", [True, 1, object(), USER, proxy(USER), proxy(True), {"admin"}])
def test_flask_admits_on_a_true_value_or_a_user(flask_visitor, answer):
    visitor = flask_visitor(lambda: answer, authorize_changes=lambda: answer)
    visitor.press(visitor.open(), "Pause default")
    assert is_paused()


def test_flask_says_why_it_refused_a_coroutine(flask_visitor, caplog):
    flask_visitor(lambda: agree()).open()
    assert "returned a coroutine" in caplog.text


def test_flask_awaits_an_async_authorize(flask_visitor):
    async def nobody():
        return False

    assert flask_visitor(nobody).open().status == 403
    assert flask_visitor(agree).open().status == 200


def test_a_viewer_is_offered_no_change_and_can_make_none(visitor_of):
    visitor = visitor_of("view")
    job = send("shop.tasks.work", {"key": 1}, on_commit=False)
    assert visitor.open().forms == {}
    jobs = visitor.open("jobs/")
    assert (len(jobs.rows), "Cancel" in jobs.links) == (1, False)
    [token] = cookies_of(visitor.client)
    fields = {"csrf_token": token, "csrfmiddlewaretoken": token, "queue": "default", "id": job.id}
    for change in CHANGES:
        page = visitor.post(f"{visitor.root}{change}/", fields)
        assert (page.status, "not change them" in page.text) == (403, True)
    assert not is_paused()


def cookies_of(client):
    if hasattr(client, "cookies"):
        return [client.cookies["csrftoken"].value]
    return [client.get_cookie("redis_tasks_csrf", path="/tasks/").value]


def test_a_change_needs_a_post_with_the_token(visitor_of):
    visitor = visitor_of("change")
    url, fields = visitor.open().forms["Pause default"]
    [name] = [name for name in fields if "csrf" in name]
    assert visitor.open("pause/", **fields).status == 303
    assert visitor.post(url, {"queue": "default"}).status == 403
    assert visitor.post(url, fields | {name: "é" * 64}).status == 403
    elsewhere = {"Origin": "http://other.example", "Sec-Fetch-Site": "same-site"}
    assert visitor.post(url, fields, **elsewhere).status == 403
    assert not is_paused()
    assert visitor.post(url, fields).status == 200
    assert is_paused()


def test_changes_work_under_flask_wtfs_own_protection(flask_visitor):
    def protect(app):
        app.secret_key = "for tests"
        CSRFProtect(app)

    visitor = flask_visitor(set_up=protect)
    assert visitor.post("/tasks/pause/", {"queue": "default"}).status == 403
    visitor.press(visitor.open(), "Pause default")
    assert is_paused()


@pytest.mark.parametrize("back", ["//other.example/", "/other.example", "https://other.example"])
def test_a_change_returns_only_to_the_dashboard(flask_visitor, back):
    visitor = flask_visitor(prefix="")
    url, fields = visitor.open().forms["Pause default"]
    response = visitor.client.post(url, data=fields | {"back": back})
    assert response.headers["Location"] == "/?done=pause&count=1&about=default"


@pytest.mark.parametrize("front_end", ["django", "flask"])
def test_a_process_that_only_sends_imports_none_of_it(project, front_end):
    config = """
        INSTALLED_APPS = ["django_integration", "shop"] + [
            f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes")
        ]
    """
    mount = {
        "django": "from django.contrib import admin; assert 'queue/' in str("
        "[url.pattern.describe() for url in admin.site.get_urls()])",
        "flask": "from flask_integration import dashboard; app.register_blueprint(dashboard(bool))",
    }
    app = project("", front_end, config=config)
    app.run(mount[front_end])
    app.run("work.delay(1)")
    modules = app.run("list(sys.modules)")
    assert [name for name in modules if name.startswith("redis_tasks.dashboard")] == []
    assert "redis_tasks.admin" not in modules
