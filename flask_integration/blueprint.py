"""Mounts the dashboard as a Flask blueprint, behind the app's own check and a CSRF token."""

import secrets
from collections import UserString
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import suppress
from typing import Any, cast

from flask import Blueprint, Response, abort, current_app, request, url_for
from werkzeug import Response as AnyResponse
from werkzeug.exceptions import HTTPException
from werkzeug.local import LocalProxy

from redis_tasks.errors import ConfigurationError

Check = Callable[[], object]

# The token has its own cookie, because an app without a SECRET_KEY has no session.
_CSRF_COOKIE = "redis_tasks_csrf"
_CSRF_FIELD = "csrf_token"

_BODIES: tuple[type, ...] = (str, bytes, bytearray, dict)
# These are true to Python, but each is a response, an error or an answer that is still to come.
_NEVER_YES: tuple[type, ...] = (
    *_BODIES,
    *(UserString, Mapping, list, tuple, Iterator, AsyncIterator, Awaitable, BaseException),
)


def dashboard(authorize: Check, *, authorize_changes: Check | None = None) -> Blueprint:
    """Return the dashboard's blueprint. It admits a request if `authorize()` is true.

    Anything that a view could return is a refusal: a response is sent as it is, and a string,
    bytes or a dict with status 403. An anonymous user is refused too. If `authorize_changes` is
    given and refuses, the dashboard is read-only.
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
        answer = _ask(authorize)
        if not _means_yes(answer):
            return _refusal(answer)
        return _serve(page, can_change=authorize_changes is None or _allows(authorize_changes))

    return blueprint


def _allows(check: Check) -> bool:
    try:
        return _means_yes(_ask(check))
    except HTTPException:  # the check refused with `abort()`
        return False


def _ask(check: Check) -> object:
    """Return the check's answer, or the object behind it if the answer is a proxy."""
    answer = current_app.ensure_sync(check)()
    while isinstance(answer, LocalProxy) and answer:  # an unbound proxy is false
        answer = answer._get_current_object()
    if isinstance(answer, Coroutine):
        answer.close()
        current_app.logger.warning(
            "dashboard(): %r returned a coroutine, which counts as a refusal. "
            "Define the check with `async def`, and await the coroutine in it.",
            check,
        )
    return answer


def _means_yes(answer: object) -> bool:
    # Flask runs any callable as a WSGI app. Responses and exception classes are callable too.
    if not answer or isinstance(answer, _NEVER_YES) or callable(answer):
        return False
    if hasattr(type(answer), "__html__"):  # a lazily translated string is not a `str`
        return False
    # Flask-Login's anonymous user is true. Some user classes make this attribute a method.
    authenticated = getattr(answer, "is_authenticated", True)
    return _means_yes(authenticated()) if callable(authenticated) else bool(authenticated)


def _refusal(answer: Any) -> Response:
    """Return or raise the response to a request that `authorize` has refused."""
    if not answer:
        abort(403)
    if isinstance(answer, AnyResponse | tuple):
        return current_app.make_response(answer)
    kind = answer if isinstance(answer, type) else type(answer)
    if issubclass(kind, HTTPException) and answer.code:
        raise answer
    if isinstance(answer, _BODIES):
        with suppress(TypeError):  # a dict may hold something that JSON can't
            return current_app.make_response((cast(Any, answer), 403))
    abort(403)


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
