"""The read-only pages. Each answers one question, with a bounded amount of work."""

from collections.abc import Callable, Collection
from typing import Any

from redis_tasks import admin
from redis_tasks.dashboard.charts import Chart
from redis_tasks.dashboard.rendering import render
from redis_tasks.dashboard.web import Refusal, Request, Response

JOBS_PER_PAGE = 50


def overview(request: Request) -> Response:
    span, status = _span(request), admin.status()
    queue = _stored_name(request.get("queue"), status["queues"])
    queues = {name: _with_health(q) for name, q in status["queues"].items() if queue in ("", name)}
    if not queues:
        raise Refusal(404, "No such queue", f"Nothing has been sent to a queue named {queue!r}.")
    history = admin.history(span, queue=queue or None)
    return render(
        request,
        "overview",
        queue=queue,
        span=span,
        queues=dict(sorted(queues.items(), key=lambda item: not item[1]["alarming"])),
        workers=[worker for worker in status["workers"] if queue in ("", *worker["queues"])],
        succeeded=Chart.of(history, "succeeded"),
        failed=Chart.of(history, "failed"),
        groups=admin.failures(queue=queue or None),
    )


def failures(request: Request) -> Response:
    wanted = request.given("queue", "task")
    groups = admin.failures(**wanted)
    return render(request, "failures", wanted=wanted, groups=groups, queues=admin.queues())


def jobs(request: Request) -> Response:
    state, wanted = request.get("state").lower() or "ready", job_filter(request)
    page = admin.page(state, after=request.get("after"), limit=JOBS_PER_PAGE, **wanted)
    queues = admin.status()["queues"]
    return render(request, "jobs", state=state, wanted=wanted, page=page, queues=queues)


def job(request: Request) -> Response:
    found = find_job(request)
    return render(request, "job", job=found) if found else render(request, "no_job", 404)


def tasks(request: Request) -> Response:
    span, wanted = _span(request), request.given("queue")
    rows = admin.task_stats(span, **wanted)
    return render(request, "tasks", span=span, wanted=wanted, rows=rows)


def workers(request: Request) -> Response:
    return render(request, "workers", workers=admin.status()["workers"])


def schedules(request: Request) -> Response:
    # The schedules come from the code, but only Redis knows whether their queues have workers.
    queues = admin.status()["queues"]
    return render(request, "schedules", schedules=admin.schedules(), queues=queues)


PAGES: dict[str, Callable[[Request], Response]] = {
    "": overview,
    **{page.__name__: page for page in (failures, jobs, job, tasks, workers, schedules)},
}


def job_filter(request: Request) -> dict[str, Any]:
    return request.given("queue", "task", "error", "error_type")


def find_job(request: Request) -> admin.JobInfo | None:
    return admin.job(request.required("id"), **request.given("queue"))


def _span(request: Request) -> str:
    return request.get("span").lower() or "hour"


def _stored_name(queue: str, names: Collection[str]) -> str:
    """Return the queue's name as Redis has it, whichever letter case was typed."""
    matches = (name for name in names if name.lower() == queue.lower())
    return queue if queue in names else next(matches, queue)


def _with_health(queue: dict[str, Any]) -> dict[str, Any]:
    has_jobs = queue["ready"] or queue["scheduled"] or queue["running"]
    stranded = bool(has_jobs and not queue["workers"])
    return queue | {"stranded": stranded, "alarming": stranded or "error" in queue}
