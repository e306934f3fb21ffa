"""Mounts the dashboard as a Flask blueprint, behind the app's own check and a CSRF token."""

import secrets
from collections.abc import Callable

from flask import Blueprint, Response, abort, current_app, request, url_for
from werkzeug import Response as AnyResponse

from redis_tasks.errors import ConfigurationError

Check = Callable[[], object]

# The token has its own cookie, because an app without a SECRET_KEY has no session.
_CSRF_COOKIE = "redis_tasks_csrf"
_CSRF_FIELD = "csrf_token"


def dashboard(authorize: Check, *, authorize_changes: Check | None = None) -> Blueprint:
    """Return the dashboard's blueprint. It admits a request if `authorize()` is true.

    `authorize` may return a response instead, such as a redirect to a login page. If
    `authorize_changes` is given and returns false, the dashboard is read-only.
    """
    if not callable(authorize) or not (authorize_changes is None or callable(authorize_changes)):
        raise ConfigurationError(
            "dashboard(): authorize and authorize_changes must be functions that take no argument "
            "and say whether to allow this request"
        )
    blueprint = Blueprint("redis_tasks", __name__)

    @blueprint.url_value_preprocessor
    def exempt_from_flask_wtf(endpoint: object, values: object) -> None:
        # Flask-WTF's app-wide CSRF check runs after this, and would reject the dashboard's token.
        if protection := current_app.extensions.get("csrf"):
            protection.exempt(blueprint)

    @blueprint.route("/", methods=["GET", "POST"])
    @blueprint.route("/<path:page>/", methods=["GET", "POST"])
    def index(page: str = "") -> Response:
        answer = current_app.ensure_sync(authorize)()
        if _is_response(answer):
            return current_app.make_response(answer)
        if not answer:
            abort(403)
        if authorize_changes:
            answer = current_app.ensure_sync(authorize_changes)()
        return _serve(page, can_change=bool(answer) and not _is_response(answer))

    return blueprint


def _is_response(answer: object) -> bool:
    """Return whether a check returned a response, which is truthy but means a refusal."""
    return isinstance(answer, AnyResponse | tuple)


def _serve(page: str, can_change: bool) -> Response:
    from redis_tasks.dashboard import Request, respond  # most processes never need it

    if "redis_tasks" not in current_app.extensions:
        raise ConfigurationError("the dashboard needs the extension: call RedisTasks(app)")
    token = request.cookies.get(_CSRF_COOKIE) or secrets.token_urlsafe()
    if request.method == "POST":
        _check_csrf(token)
    root = url_for(".index")
    answer = respond(
        Request(
            method=request.method,
            root=root,
            path=page,
            params=request.form if request.method == "POST" else request.args,
            can_change=can_change,
            csrf_field=_CSRF_FIELD,
            csrf_token=token,
            user=request.remote_user or request.remote_addr or "someone",
        )
    )
    response = Response(answer.body, answer.status, answer.headers)
    if token != request.cookies.get(_CSRF_COOKIE):
        response.set_cookie(
            _CSRF_COOKIE, token, path=root, secure=request.is_secure, httponly=True, samesite="Lax"
        )
    return response


def _check_csrf(token: str) -> None:
    # Check Sec-Fetch-Site as well as the token, because a sibling domain can plant a cookie.
    foreign = request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin"
    sent = request.form.get(_CSRF_FIELD, "")
    if foreign or not secrets.compare_digest(sent.encode(), token.encode()):
        abort(403, "The CSRF check failed. Reload the dashboard and try again.")
