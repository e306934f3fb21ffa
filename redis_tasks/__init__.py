"""Background jobs for Django and Flask that survive deploys, crashes and outages."""

from importlib import import_module
from typing import TYPE_CHECKING

from redis_tasks import bootstrap  # noqa: F401  importing it sets the transport factory
from redis_tasks.app.application import configure
from redis_tasks.config.options import Limit
from redis_tasks.errors import (
    BrokerUnavailable,
    Cancelled,
    ConfigurationError,
    InvalidArguments,
    JobFailed,
    JobTimeout,
    NotTracked,
    PartialFailure,
    Retry,
    Snooze,
)
from redis_tasks.execution.current import RunningJob, current_job
from redis_tasks.tasks.decorator import Task, send, task
from redis_tasks.tasks.enqueue import Call, enqueue_many
from redis_tasks.tasks.handle import Job, Progress, Status, get_job
from redis_tasks.tasks.results import Failure
from redis_tasks.tasks.workflows import Workflow, chain, group

__all__ = [
    "BrokerUnavailable",
    "Call",
    "Cancelled",
    "ConfigurationError",
    "Failure",
    "InvalidArguments",
    "Job",
    "JobFailed",
    "JobTimeout",
    "Limit",
    "NotTracked",
    "PartialFailure",
    "Progress",
    "Retry",
    "RunningJob",
    "Snooze",
    "Status",
    "Task",
    "Workflow",
    "chain",
    "configure",
    "current_job",
    "enqueue_many",
    "get_job",
    "group",
    "send",
    "task",
]

if not TYPE_CHECKING:  # a checker would accept any name

    def __getattr__(name):
        """Import these modules on first use, since most senders need none of them."""
        if name in ("admin", "celery", "testing"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
