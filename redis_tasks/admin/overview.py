"""Summarises the queues and their workers."""

from typing import Any

import msgspec

from redis_tasks.app.application import current_app
from redis_tasks.broker.inspector import Counts, QueueInspector, summarize
from redis_tasks.errors import BrokerUnavailable, ConfigurationError
from redis_tasks.tasks.registry import all_tasks
from redis_tasks.utils import validators

_ZERO_COUNTS = Counts(0, 0, 0, 0, 0, False, [], None, [])


def queues() -> list[str]:
    """Return the name of every queue that has been used, or that an imported task names."""
    named = {task.options.queue for task in all_tasks()}
    return sorted({"default", *named, *current_app().broker.known_queues()})


def status() -> dict[str, Any]:
    """Return each queue's counts and latency, and the live workers.

    A queue that can't be read has zeros and an "error". The other queues are still reported.
    """
    report: dict[str, Any] = {}
    workers: dict[str, dict[str, Any]] = {}
    for inspector in inspectors(None):
        try:
            counts, errors = inspector.counts(), {}
        except BrokerUnavailable as error:
            counts, errors = _ZERO_COUNTS, {"error": str(error)}
        report[inspector.queue] = summarize(counts) | errors
        for description in counts.workers:
            _merge_process(workers, msgspec.json.decode(description), inspector.queue)
    return {"queues": report, "workers": list(workers.values())}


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


def _merge_process(workers: dict[str, dict[str, Any]], process: dict[str, Any], queue: str) -> None:
    """Add a child process, as one queue describes it, to its worker's entry in `workers`."""
    child, running = process.pop("child"), process.pop("running")
    lists: dict[str, list[Any]] = {"queues": [], "processes": [], "running": []}
    worker = workers.setdefault(process["id"], process | lists)
    if queue not in worker["queues"]:
        worker["queues"].append(queue)
    if child not in worker["processes"]:
        worker["processes"].append(child)
        worker["running"] += running
