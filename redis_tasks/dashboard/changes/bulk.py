"""Changes any number of jobs, in requests that are too short for a web server to time out."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

from redis_tasks import admin
from redis_tasks.dashboard import lookups
from redis_tasks.dashboard.changes.common import Outcome, ask, done, once
from redis_tasks.dashboard.web import Refusal, Request, Response

SLICE_SECONDS = 0.5  # how long one request works
_TIDYING_SECONDS = 1.0  # the same, for a purge that finds nothing more to cancel
_JOBS_PER_STEP = 200


class _OutOfTime(Exception):
    """Stops a purge at the end of a slice. Its argument is the count so far."""


def confirm_dead(request: Request) -> Response:
    wanted = lookups.job_filter(request)
    survey = admin.survey_dead(**wanted)
    if not survey.count or not survey.newest:
        detail = "Someone else may have been quicker to retry or delete."
        raise Refusal(404, "No dead jobs match", detail)
    # Leave out jobs that die later. Nobody has confirmed those, and a retried job may die again.
    before = round(survey.newest.timestamp() * 1e6)
    fields = {**wanted, "total": survey.count, "before": before}
    return ask(request, "confirm_all", wanted=wanted, fields=fields, steps=survey.steps)


def change_dead(change: Callable[..., int], request: Request) -> Response:
    """Change dead jobs for one slice, then return a form that continues from there."""
    wanted, before = lookups.job_filter(request), request.number("before")
    died_by = datetime.fromtimestamp(before / 1e6, UTC)

    def act() -> Outcome:
        deadline = time.monotonic() + SLICE_SECONDS
        count, after = request.number("count", 0), request.get("after")
        while True:
            page = admin.page("dead", after=after, limit=_JOBS_PER_STEP, before=died_by, **wanted)
            if page.jobs:
                count += change(page.jobs, before=died_by, **wanted)
            after = page.next or ""
            if not after or time.monotonic() >= deadline:
                return {"count": count, "after": after}

    outcome = once(request, wanted, act)
    if not outcome["after"]:
        return done(request, outcome["count"])
    fields = {**wanted, "total": request.number("total", 0), "before": before, **outcome}
    return ask(request, "progress", wanted=wanted, fields=fields)


def confirm_purge(request: Request) -> Response:
    name = admin.queue_named(request.required("queue"))
    queue = admin.status()["queues"].get(name)
    if not queue or not queue["ready"] + queue["scheduled"]:
        raise Refusal(404, "Nothing to purge", f"No job waits in a queue named {name!r}.")
    wanted = {"queue": name, **request.given("task")}
    # Waiting jobs aren't counted by task.
    total = 0 if "task" in wanted else queue["ready"] + queue["scheduled"]
    fields = {**wanted, "total": total}
    return ask(request, "confirm_purge", wanted=wanted, fields=fields, queue=queue)


def purge(request: Request) -> Response:
    """Cancel waiting jobs for one slice, then return a form that continues."""
    wanted = {"queue": request.required("queue"), **request.given("task")}

    def act() -> Outcome:
        started, earlier = time.monotonic(), request.number("count", 0)
        # The next slice would search for a task's jobs from the front again, and get no further.
        patience = math.inf if "task" in wanted else _TIDYING_SECONDS

        def watch(count: int) -> None:
            if time.monotonic() - started >= (SLICE_SECONDS if count else patience):
                raise _OutOfTime(count)

        try:
            return {"count": earlier + admin.purge(progress=watch, **wanted), "finished": True}
        except _OutOfTime as stop:
            return {"count": earlier + stop.args[0], "finished": False}

    outcome = once(request, wanted, act)
    if outcome["finished"]:
        return done(request, outcome["count"], about=wanted["queue"])
    fields = {**wanted, "total": request.number("total", 0), "count": outcome["count"]}
    return ask(request, "progress", wanted=wanted, fields=fields)
