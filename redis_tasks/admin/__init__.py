"""Inspects and repairs the queues. The command line and the dashboard are built on this.

Times are aware and in UTC, and durations are in seconds. Any function may raise
`BrokerUnavailable`, or `ConfigurationError` for a bad argument.
"""

from redis_tasks.admin.control import cancel, pause, resume
from redis_tasks.admin.dead_jobs import FailureGroup, count_dead, delete, failures, retry
from redis_tasks.admin.health import Finding, doctor
from redis_tasks.admin.listing import LOOK_AHEAD, STATES, JobInfo, Page, job, jobs, page
from redis_tasks.admin.overview import queue_named, queues, status
from redis_tasks.admin.scheduling import (
    ScheduleInfo,
    add_schedule,
    pause_schedule,
    remove_schedule,
    resume_schedule,
    run_schedule,
    schedules,
)
from redis_tasks.admin.stats import SPANS, Point, TaskStats, history, task_stats
from redis_tasks.tasks.decorator import send

__all__ = [
    "LOOK_AHEAD",
    "SPANS",
    "STATES",
    "FailureGroup",
    "Finding",
    "JobInfo",
    "Page",
    "Point",
    "ScheduleInfo",
    "TaskStats",
    "add_schedule",
    "cancel",
    "count_dead",
    "delete",
    "doctor",
    "failures",
    "history",
    "job",
    "jobs",
    "page",
    "pause",
    "pause_schedule",
    "queue_named",
    "queues",
    "remove_schedule",
    "resume",
    "resume_schedule",
    "retry",
    "run_schedule",
    "schedules",
    "send",
    "status",
    "task_stats",
]
