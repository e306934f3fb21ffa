"""The pages of jobs: a listing, a search, one job, and its workflow."""

import re
from collections import Counter
from operator import attrgetter
from typing import Any

from redis_tasks import admin
from redis_tasks.dashboard import diagram, health, lookups
from redis_tasks.dashboard.rendering import render
from redis_tasks.dashboard.tables import Column, table
from redis_tasks.dashboard.web import Refusal, Request, Response, redirect

JOBS_PER_PAGE = 50
# This matches our ids and Celery's. A look-up by id is much quicker than a search.
_ID = re.compile(r"\w[\w.:/@+-]{0,63}\.[0-9a-f]{20}|[0-9a-f-]{36}", re.ASCII | re.IGNORECASE)


def jobs(request: Request) -> Response:
    state, wanted = request.get("state").lower() or "ready", lookups.job_filter(request)
    page = admin.page(state, after=request.get("after"), limit=JOBS_PER_PAGE, **wanted)
    status = admin.status()
    queue = wanted.get("queue") and admin.queue_named(wanted["queue"])
    return render(
        request,
        "jobs",
        state=state,
        wanted=wanted,
        page=page,
        names=list(status["queues"]),
        queues=[each for each in health.queues_of(status) if queue in (None, each["name"])],
        doubts={job.id: health.doubt_about(job, status) for job in page.jobs},
        orphans=sum(w["held"] for w in status["departed"] if queue in (None, *w["queues"])),
        history=_history(queue) if state in ("succeeded", "cancelled", "all") else None,
    )


def search(request: Request) -> Response:
    """Show one stretch of a search. `looked` and `found` carry the totals of those before it."""
    if not (text := request.get("q")):
        return redirect(request.url("jobs"))
    if _ID.fullmatch(text) and not request.get("after") and (exact := admin.job(text)):
        return redirect(request.url("job", id=exact.id, near=exact.near))
    page = admin.page("all", search=text, after=request.get("after"), limit=JOBS_PER_PAGE)
    # A sender in another language may have given the job an id of any shape.
    if exact := next((job for job in page.jobs if job.id == text), None):
        return redirect(request.url("job", id=exact.id, queue=exact.queue, near=exact.near))
    before = request.number("found", 0)
    found = before + len(page.jobs)
    return render(
        request,
        "search",
        text=text,
        page=page,
        looked=request.number("looked", 0) + page.looked,
        found=found,
        # The script goes on by itself until it has another pageful to show.
        unfinished=page.next and found // JOBS_PER_PAGE == before // JOBS_PER_PAGE,
        history=None if page.next else _history(),
    )


def job(request: Request) -> Response:
    if not (found := lookups.job(request)):
        return no_such_job(request)
    doubt = health.doubt_about(found, admin.status()) if found.state == "running" else ""
    later = lookups.later_steps(found) if found.state == "dead" else []
    return render(request, "job", job=found, doubt=doubt, later=later)


def no_such_job(request: Request) -> Response:
    return render(request, "no_job", 404, history=_history())


def workflow(request: Request) -> Response:
    if not (found := lookups.job(request)):
        return no_such_job(request)
    if not found.workflow:
        raise Refusal(404, "No such workflow", "That job isn't a step of a chain or a group.")
    flow = admin.workflow(found)
    stages = diagram.stages_of(steps := flow.steps or [found])
    stage, task = request.number("stage", 0), request.get("task")
    listed = [s for s in steps if stage in (0, stages[s.id]) and task in ("", s.task)]
    # The steps that need attention come first, so that the cap on the table can't hide them.
    listed.sort(key=lambda step: (diagram.URGENCY.index(step.state), stages[step.id]))
    columns = [
        Column("Step", attrgetter("task"), numeric=False),
        Column("State", lambda step: diagram.URGENCY.index(step.state), numeric=False),
        Column("Queue", attrgetter("queue"), numeric=False),
        Column("Stage", lambda step: stages[step.id]),
        Column("Ran for", attrgetter("seconds")),
    ]
    counts = Counter(step.state for step in steps)
    return render(
        request,
        "workflow",
        job=found,
        size=flow.size,
        states=[(state, counts[state]) for state in diagram.URGENCY if counts[state]],
        stages=stages,
        diagram=diagram.draw(steps, stages, around=stage or stages.get(found.id, 1)),
        box_size=(diagram.BOX_WIDTH, diagram.BOX_HEIGHT),
        table=table(request, listed, columns, most=50),
    )


def _history(queue: str | None = None) -> dict[str, Any]:
    """Return what a page needs in order to say how far back the history reaches."""
    return {"seconds": admin.history_setting(), "start": admin.history_start(queue)}
