"""Runs, adds, pauses, resumes or removes a schedule."""

from collections.abc import Callable

from redis_tasks import admin
from redis_tasks.dashboard import lookups
from redis_tasks.dashboard.changes.common import Outcome, ask, done, once, record
from redis_tasks.dashboard.web import Refusal, Request, Response, redirect
from redis_tasks.errors import ConfigurationError, InvalidArguments


def confirm(request: Request) -> Response:
    name = request.required("name")
    if not (schedule := lookups.schedule(name)):
        raise Refusal(404, "No such schedule", f"No schedule is named {name!r}.")
    return ask(request, "confirm_schedule", schedule=schedule)


def run(request: Request) -> Response:
    name = request.required("name")
    outcome = once(request, name, lambda: {"count": 1, "id": admin.run_schedule(name)})
    return redirect(request.url("job", id=outcome["id"], done="run", count=1, about=name))


def remove(request: Request) -> Response:
    name = request.required("name")
    return done(request, **once(request, name, lambda: {"count": int(admin.remove_schedule(name))}))


def switch(change: Callable[[str], None], request: Request) -> Response:
    name = request.required("name")
    change(name)
    record(request, name, 1)
    return done(request, about=name)


def show_form(request: Request) -> Response:
    return ask(request, "add_schedule", mistake="", taken=False)


def add(request: Request) -> Response:
    """Add the schedule. After a mistake, show the form again with what was typed."""
    name = request.get("name")

    def act() -> Outcome:
        existing = lookups.schedule(name) if name else None
        if existing and existing.added and not request.get("replace"):
            return {"count": 0, "mistake": "A schedule already has this name.", "taken": True}
        try:
            args = admin.read_arguments(request.get("args") or "{}")
            timing = request.given("cron", "every", "timezone")
            admin.add_schedule(name, request.get("task"), args=args, **timing)
        except (ConfigurationError, InvalidArguments) as error:
            return {"count": 0, "mistake": str(error)[:1000], "taken": bool(request.get("replace"))}
        return {"count": 1}

    outcome = once(request, name, act)
    if outcome["count"]:
        return done(request, about=name)
    return ask(request, "add_schedule", 400, mistake=outcome["mistake"], taken=outcome["taken"])
