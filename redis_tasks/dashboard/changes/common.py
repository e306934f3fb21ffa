"""What every change does: it happens once, is logged, and leads back with a notice."""

import hashlib
import logging
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl

from redis_tasks import admin
from redis_tasks.dashboard.pages import PAGES
from redis_tasks.dashboard.rendering import render
from redis_tasks.dashboard.web import Request, Response, redirect

log = logging.getLogger("redis_tasks.dashboard")

# What a change did. It always has the "count" of the things that changed.
Outcome = dict[str, Any]


def ask(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    """Render a page that has a change's form, and a way back."""
    return render(request, template, status, back=back_url(request), **context)


def once(request: Request, target: object, action: Callable[[], Outcome]) -> Outcome:
    """Run the action and log it. If the same form is sent again, return the same outcome."""

    def logged() -> Outcome:
        outcome = action()
        record(request, target, outcome["count"])
        return outcome

    request.required("token")
    # The fields count too, because a form that was edited and sent again is another change.
    fields = sorted(item for item in request.params.items() if item[0] != request.csrf_field)
    return admin.once(hashlib.sha256(ascii((request.path, fields)).encode()).hexdigest(), logged)


def record(request: Request, target: object, count: int) -> None:
    log.info("%s %r by %r: %s changed", request.path, target, request.user, count)


def done(request: Request, count: int = 1, about: str = "") -> Response:
    """Redirect to the operator's previous page, with a notice."""
    change = request.path.removesuffix("-all")
    return redirect(back_url(request, done=change, count=count, about=about))


def turn_back(request: Request) -> Response:
    """Answer the GET of a change that takes only a POST. A login page redirects to it that way."""
    return redirect(back_url(request, done="nothing"))


def back_url(request: Request, **notice: object) -> str:
    """Return the URL that the operator came from, rebuilt so that it can't leave the dashboard."""
    path, _, query = request.get("back").partition("?")
    return request.url(path if path in PAGES else "", **dict(parse_qsl(query)) | notice)
