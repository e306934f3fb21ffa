"""The queues and their workers, at a glance."""

from typing import Any

import msgspec

from redis_tasks.app.application import current
from redis_tasks.broker.inspector import Counts, QueueInspector, read_job
from redis_tasks.errors import BrokerUnavailable, ConfigurationError
from redis_tasks.tasks.registry import registry
from redis_tasks.utils import validators

_NOTHING = Counts(0, 0, 0, 0, 0, False, [], None, [])


def queues() -> list[str]:
    """Every queue that has been used, or that an imported task names."""
    named = {task.plan().options.queue for task in list(registry.values())}
    return sorted({"default", *named, *current().broker.known_queues()})


def status() -> dict[str, Any]:
    """Each queue's counts and latency, and the live workers.

    A queue that can't be read has zeros and an "error", and doesn't hide the others.
    """
    report: dict[str, Any] = {}
    workers: dict[str, dict[str, Any]] = {}
    for inspector in inspectors(None):
        try:
            counts, errors = inspector.counts(), {}
        except BrokerUnavailable as error:
            counts, errors = _NOTHING, {"error": str(error)}
        report[inspector.queue] = summarize(counts) | errors
        for description in counts.workers:
            _merge_process(workers, msgspec.json.decode(description), inspector.queue)
    return {"queues": report, "workers": list(workers.values())}


def summarize(counts: Counts) -> dict[str, Any]:
    # A scheduled job that is overdue is waiting too: it has no worker to move it on.
    due = [read_job(head).at * 1000 for head in counts.heads] + [counts.first_due or 0]
    oldest = min([counts.now, *filter(None, due)])
    return {
        "ready": counts.ready,
        "scheduled": counts.scheduled,
        "running": counts.running,
        "dead": counts.dead,
        "latency": round((counts.now - oldest) / 1e6, 3),
        "paused": bool(counts.paused),
        "workers": len({msgspec.json.decode(process)["id"] for process in counts.workers}),
    }


def inspectors(queue: str | None) -> list[QueueInspector]:
    """Of that queue, or of all."""
    return [inspector_for(queue)] if queue else list(map(current().broker.inspector, queues()))


def inspector_for(queue: str) -> QueueInspector:
    return current().broker.inspector(queue_named(queue))


def queue_named(typed: str) -> str:
    """The queue that a person means: letter case counts only where it tells two apart."""
    try:
        name = validators.key_part(typed)
    except ValueError as error:
        raise ConfigurationError(f"queue: {error}") from None
    alike = [known for known in queues() if known.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else name


def _merge_process(workers: dict[str, dict[str, Any]], process: dict[str, Any], queue: str) -> None:
    child, running = process.pop("child"), process.pop("running")
    lists: dict[str, list[Any]] = {"queues": [], "processes": [], "running": []}
    worker = workers.setdefault(process["id"], process | lists)
    if queue not in worker["queues"]:
        worker["queues"].append(queue)
    if child not in worker["processes"]:
        worker["processes"].append(child)
        worker["running"] += running
