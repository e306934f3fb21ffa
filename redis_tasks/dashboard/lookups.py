"""Finds the things that a request names. Pages and changes share these."""

from typing import Any

from redis_tasks import admin
from redis_tasks.dashboard.web import Request


def job_filter(request: Request) -> dict[str, Any]:
    return request.given("queue", "task", "error", "error_type")


def job(request: Request) -> admin.JobInfo | None:
    return admin.job(request.required("id"), **request.given("queue", "near"))


def schedule(name: str) -> admin.ScheduleInfo | None:
    return next((each for each in admin.schedules(search=name) if each.name == name), None)


def later_steps(job: admin.JobInfo) -> list[admin.JobInfo]:
    """Return the steps that still wait for the job, directly or through others, nearest first."""
    if not job.successors:
        return []
    unseen = {step.id: step for step in admin.workflow(job).steps}
    reached = [job]
    for step in reached:  # the list grows as the loop runs
        reached += [unseen.pop(each) for each in step.successors if each in unseen]
    return [step for step in reached[1:] if step.state == "scheduled"]
