"""Retries, deletes or cancels one job."""

from collections.abc import Callable
from contextlib import suppress

from redis_tasks import admin
from redis_tasks.dashboard import lookups
from redis_tasks.dashboard.changes.common import Outcome, ask, back_url, done, once
from redis_tasks.dashboard.web import Refusal, Request, Response, redirect
from redis_tasks.errors import NotTracked


def confirm_dead(request: Request) -> Response:
    job = lookups.job(request)
    if job is None or job.state != "dead":
        detail = "Someone else may have been quicker to retry or delete."
        raise Refusal(404, "No such dead job", detail)
    return ask(request, "confirm_one", job=job, later=lookups.later_steps(job))


def change_dead(change: Callable[..., int], request: Request) -> Response:
    job_id, wanted = request.required("id"), request.given("queue")
    outcome = once(request, job_id, lambda: {"count": change(job_id, **wanted)})
    return done(request, outcome["count"])


def confirm_cancel(request: Request) -> Response:
    job = lookups.job(request)
    if job is None or job.state not in ("ready", "scheduled", "running"):
        return redirect(back_url(request, done="cancel", count=0, about=_state_of(job)))
    return ask(request, "confirm_one", job=job, later=lookups.later_steps(job))


def cancel(request: Request) -> Response:
    job_id = request.required("id")

    def act() -> Outcome:
        with suppress(NotTracked):  # the text isn't an id
            if admin.cancel(job_id, **request.given("queue", "near")):
                return {"count": 1}
        return {"count": 0, "about": _state_of(lookups.job(request))}

    return done(request, **once(request, job_id, act))


def _state_of(job: admin.JobInfo | None) -> str:
    return job.state if job else "unknown"
