"""The read-only pages. Each answers one question, with a bounded amount of work."""

from collections.abc import Callable

from redis_tasks.dashboard.pages import failures, jobs, overview, schedules, tasks, workers
from redis_tasks.dashboard.web import Request, Response

PAGES: dict[str, Callable[[Request], Response]] = {
    "": overview.overview,
    "metrics": overview.metrics,
    "failures": failures.failures,
    "jobs": jobs.jobs,
    "search": jobs.search,
    "job": jobs.job,
    "workflow": jobs.workflow,
    "tasks": tasks.tasks,
    "task": tasks.task,
    "workers": workers.workers,
    "schedules": schedules.schedules,
}
