"""Summarises the queues and their workers."""

from contextlib import suppress
from typing import Any

from redis_tasks.admin.limits import words_for
from redis_tasks.admin.workers import departed, live
from redis_tasks.app.application import current_app
from redis_tasks.broker.counts import Summary, hold_on, summarize
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.errors import ConfigurationError
from redis_tasks.outbox.relay import measure
from redis_tasks.tasks.registry import all_tasks
from redis_tasks.utils import validators


def queues() -> list[str]:
    """Return the name of every queue that has been used, or that an imported task names."""
    named = {task.options.queue for task in all_tasks()}
    return sorted({"default", *named, *current_app().broker.known_queues()})


def status() -> dict[str, Any]:
    """Return each queue's counts and latency, the live workers, and those that have left.

    A queue that can't be read has zeros and an "error". The other queues are still reported.
    """
    queues = inspectors(None)
    summaries = dict(zip(queues, summarize(queues), strict=True))
    counts = {each.queue: summary.counts for each, summary in summaries.items()}
    return {
        "queues": {each.queue: _figures(each, summary) for each, summary in summaries.items()},
        "workers": live(counts),
        "departed": departed(counts),
    }


def inspectors(queue: str | None) -> list[QueueInspector]:
    """Return the queue's inspector in a list, or every queue's if `queue` is empty."""
    return [inspector_for(queue)] if queue else list(map(current_app().broker.inspector, queues()))


def inspector_for(queue: str) -> QueueInspector:
    return current_app().broker.inspector(queue_named(queue))


def queue_named(typed: str) -> str:
    """Return the queue that the user means. Case matters only if two queues differ by it."""
    try:
        name = validators.key_part(typed)
    except ValueError as error:
        raise ConfigurationError(f"queue: {error}") from None
    matches = [existing for existing in queues() if existing.lower() == name.lower()]
    return matches[0] if len(matches) == 1 else name


def command_names() -> tuple[str, str]:
    """Return what a user types to start a worker, and what comes before any other subcommand."""
    return current_app().framework.command_names


def metrics() -> str:
    """Return the metrics of every queue and outbox, in Prometheus's text format."""
    from prometheus_client import generate_latest  # these are slow to import

    from redis_tasks.metrics import Snapshot, of_outboxes, of_queues

    app = current_app()
    backlogs = dict.fromkeys(each.name for each in app.outbox_databases())
    for database in app.outbox_databases():
        with suppress(*database.errors):
            backlogs[database.name] = measure(database, app.broker)
    return generate_latest(
        Snapshot([*of_queues(inspectors(None)), *of_outboxes(backlogs)])
    ).decode()


def _figures(inspector: QueueInspector, summary: Summary) -> dict[str, Any]:
    counts, limiter = summary.counts, None
    if summary.longest_limited:
        _, limiter = hold_on(inspector, summary.longest_limited) or (None, None)
    return {
        "ready": counts.ready,
        "scheduled": counts.scheduled,
        "running": counts.running,
        "dead": counts.dead,
        "latency": max(summary.latency, summary.limited_latency),
        "paused": bool(counts.paused),
        "workers": summary.workers,
        "unserved": not summary.workers and counts.ready + counts.scheduled + counts.running > 0,
        "limited": counts.limited if limiter else 0,
        "limit": words_for(limiter) + " and others" * summary.has_other_limits if limiter else "",
    } | ({"error": str(summary.error)} if summary.error else {})
