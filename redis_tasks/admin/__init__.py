"""Inspects and repairs the queues. The command line and the dashboard are built on this.

Times are aware and in UTC, and durations are in seconds. Any function may raise
`BrokerUnavailable`, or `ConfigurationError` for a bad argument.
"""

from redis_tasks.admin.arguments import read_arguments
from redis_tasks.admin.control import cancel, cancel_each, once, pause, purge, resume
from redis_tasks.admin.dead_jobs import (
    DeadSurvey,
    FailureGroup,
    count_dead,
    delete,
    failures,
    retry,
    survey_dead,
)
from redis_tasks.admin.details import job
from redis_tasks.admin.health import Finding, doctor, outboxes
from redis_tasks.admin.job_info import Event, JobInfo, Waiting
from redis_tasks.admin.listing import (
    STATES,
    Page,
    history_setting,
    history_start,
    jobs,
    page,
)
from redis_tasks.admin.lookup import Workflow, where_unsent, workflow
from redis_tasks.admin.overview import command_names, metrics, queue_named, queues, status
from redis_tasks.admin.scheduling import (
    LastRun,
    ScheduleInfo,
    add_schedule,
    pause_schedule,
    remove_schedule,
    resume_schedule,
    run_schedule,
    schedules,
)
from redis_tasks.admin.sources import LOOK_AHEAD
from redis_tasks.admin.stats import SPANS, Point, TaskStats, history, task_history, task_stats
from redis_tasks.tasks.decorator import send

__all__ = [
    "LOOK_AHEAD",
    "SPANS",
    "STATES",
    "DeadSurvey",
    "Event",
    "FailureGroup",
    "Finding",
    "JobInfo",
    "LastRun",
    "Page",
    "Point",
    "ScheduleInfo",
    "TaskStats",
    "Waiting",
    "Workflow",
    "add_schedule",
    "cancel",
    "cancel_each",
    "command_names",
    "count_dead",
    "delete",
    "doctor",
    "failures",
    "history",
    "history_setting",
    "history_start",
    "job",
    "jobs",
    "metrics",
    "once",
    "outboxes",
    "page",
    "pause",
    "pause_schedule",
    "purge",
    "queue_named",
    "queues",
    "read_arguments",
    "remove_schedule",
    "resume",
    "resume_schedule",
    "retry",
    "run_schedule",
    "schedules",
    "send",
    "status",
    "survey_dead",
    "task_history",
    "task_stats",
    "where_unsent",
    "workflow",
]
