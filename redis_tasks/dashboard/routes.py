"""Finds the page or the change that a request is for, and turns errors into pages."""

from redis_tasks.dashboard.changes import CHANGES
from redis_tasks.dashboard.pages import PAGES
from redis_tasks.dashboard.rendering import ASSETS, render
from redis_tasks.dashboard.web import Refusal, Request, Response
from redis_tasks.errors import BrokerUnavailable, ConfigurationError, InvalidArguments, NotTracked


def respond(request: Request) -> Response:
    """Return the response to a request. Expected errors become error pages."""
    try:
        return _route(request)
    except BrokerUnavailable as error:
        refusal = Refusal(503, "Redis is unavailable", str(error))
    except (ConfigurationError, InvalidArguments, NotTracked) as error:
        refusal = Refusal(400, "That can't be done", str(error))
    except Refusal as error:
        refusal = error
    return render(request, "refusal", refusal.status, refusal=refusal)


def _route(request: Request) -> Response:
    reading = request.method in ("GET", "HEAD")
    if change := CHANGES.get(request.path):
        if not request.can_change:
            raise Refusal(403, "Not allowed", "You may look at the queues, but not change them.")
        if request.method == "POST":
            return change.make(request)
        if reading:
            return change.confirm(request)
    elif request.path not in PAGES and request.path not in ASSETS:
        raise Refusal(404, "No such page", "The dashboard has nothing at this address.")
    elif reading:
        return ASSETS.get(request.path) or PAGES[request.path](request)
    raise Refusal(405, "Not allowed", f"This address takes no {request.method} request.")
