"""The changes that an operator can make. A GET asks for confirmation, and only a POST acts."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple
from urllib.parse import parse_qsl

from redis_tasks import admin
from redis_tasks.dashboard.pages import PAGES, find_job, job_filter
from redis_tasks.dashboard.rendering import render
from redis_tasks.dashboard.web import Refusal, Request, Response, redirect

log = logging.getLogger("redis_tasks.dashboard")

SLICE_SECONDS = 0.5  # how long one request works on a bulk change
_JOBS_PER_STEP = 200
_TOO_LATE = "Someone else may have been quicker to retry or delete."


class Change(NamedTuple):
    """The handlers of one change: `make` for the POST, and `confirm` for the GET."""

    make: Callable[[Request], Response]
    # A change that is easily undone has no confirmation.
    confirm: Callable[[Request], Response] | None = None


def _confirm_one(request: Request) -> Response:
    job = find_job(request)
    if request.path != "cancel" and (job is None or job.state != "dead"):
        raise Refusal(404, "No such dead job", _TOO_LATE)
    return render(request, "confirm_one", job=job, back=_back(request))


def _change_one(change: Callable[..., int], request: Request) -> Response:
    job_id = request.required("id")
    return _done(request, job_id, change(job_id, **request.given("queue")))


def _cancel(request: Request) -> Response:
    job_id = request.required("id")
    return _done(request, job_id, int(admin.cancel(job_id)))


def _confirm_all(request: Request) -> Response:
    # Error text isn't indexed, so with an `error` filter the total is only an upper bound.
    wanted, indexed = job_filter(request), request.given("queue", "task", "error_type")
    newest = admin.page("dead", limit=1, **indexed).jobs
    if not newest or not newest[0].time:
        raise Refusal(404, "No dead jobs match", _TOO_LATE)
    # Leave out jobs that die later. Nobody has confirmed those, and a retried job may die again.
    before = round(newest[0].time.timestamp() * 1e6)
    fields = {**wanted, "total": admin.count_dead(**indexed), "before": before}
    return render(request, "confirm_all", wanted=wanted, fields=fields, back=_back(request))


def _change_all(change: Callable[..., int], request: Request) -> Response:
    """Change jobs for up to SLICE_SECONDS, then return a form that continues from there."""
    wanted, deadline = job_filter(request), time.monotonic() + SLICE_SECONDS
    before = request.number("before")
    died_by = datetime.fromtimestamp(before / 1e6, UTC)
    count, after = request.number("count", 0), request.get("after")
    while True:
        page = admin.page("dead", after=after, limit=_JOBS_PER_STEP, before=died_by, **wanted)
        if page.jobs:
            count += change(page.jobs, before=died_by, **wanted)
        if not page.next:
            return _done(request, wanted, count)
        after = page.next
        if time.monotonic() >= deadline:
            break
    _log(request, wanted, count)
    total = request.number("total", 0)
    fields = {**wanted, "total": total, "before": before, "count": count, "after": after}
    return render(request, "progress", wanted=wanted, fields=fields, back=_back(request))


def _change_queue(change: Callable[[str], None], request: Request) -> Response:
    queue = request.required("queue")
    change(queue)
    return _done(request, queue)


def _confirm_run(request: Request) -> Response:
    name = request.required("name")
    for schedule in admin.schedules():
        if schedule.name == name:
            return render(request, "confirm_run", schedule=schedule, back=_back(request))
    raise Refusal(404, "No such schedule", f"No schedule is named {name!r}.")


def _run(request: Request) -> Response:
    name = request.required("name")
    admin.run_schedule(name)
    return _done(request, name)


CHANGES = {
    "retry": Change(partial(_change_one, admin.retry), _confirm_one),
    "delete": Change(partial(_change_one, admin.delete), _confirm_one),
    "cancel": Change(_cancel, _confirm_one),
    "retry-all": Change(partial(_change_all, admin.retry), _confirm_all),
    "delete-all": Change(partial(_change_all, admin.delete), _confirm_all),
    "pause": Change(partial(_change_queue, admin.pause)),
    "resume": Change(partial(_change_queue, admin.resume)),
    "run": Change(_run, _confirm_run),
}


def _done(request: Request, target: object, count: int = 1) -> Response:
    """Log the change, and redirect to the operator's previous page with a notice."""
    _log(request, target, count)
    return redirect(_back(request, done=request.path.removesuffix("-all"), count=count))


def _log(request: Request, target: object, count: int) -> None:
    log.info("%s %r by %r: %s changed", request.path, target, request.user, count)


def _back(request: Request, **notice: object) -> str:
    """Return the URL that the operator came from, rebuilt so that it can't leave the dashboard."""
    path, _, query = request.get("back").partition("?")
    return request.url(path if path in PAGES else "", **dict(parse_qsl(query)) | notice)
