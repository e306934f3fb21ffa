"""Background jobs for Django and Flask that survive deploys, crashes and outages."""

from redis_tasks.errors import (
    BrokerUnavailable,
    Cancelled,
    ConfigurationError,
    InvalidArguments,
    JobTimeout,
    Retry,
    Snooze,
)
from redis_tasks.integration import configure
from redis_tasks.job import Job
from redis_tasks.running import RunningJob, current_job
from redis_tasks.sending import Call, enqueue_many
from redis_tasks.task import Task, send, task

__all__ = [
    "BrokerUnavailable",
    "Call",
    "Cancelled",
    "ConfigurationError",
    "InvalidArguments",
    "Job",
    "JobTimeout",
    "Retry",
    "RunningJob",
    "Snooze",
    "Task",
    "configure",
    "current_job",
    "enqueue_many",
    "send",
    "task",
]
