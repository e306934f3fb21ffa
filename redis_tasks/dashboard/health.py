"""Judges the queues and workers of `admin.status()`. Every page that shows them agrees on this."""

from typing import Any

from redis_tasks import admin

BEHIND_SECONDS = 60  # a queue is behind once its next job has waited this long

# These are the things that can be wrong with a queue, worst first.
TROUBLES = ("unreadable", "unserved", "behind", "paused")


def queues_of(status: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the queues, each with its "name" and "trouble". The worst come first."""
    queues = [q | {"name": name, "trouble": _trouble(q)} for name, q in status["queues"].items()]
    return sorted(queues, key=lambda q: ((*TROUBLES, "").index(q["trouble"]), _rank(q)))


def workers_of(status: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the live workers, the silent ones first."""
    return sorted(status["workers"], key=lambda w: (not w["silent"], w["host"], w["pid"]))


def doubt_about(job: admin.JobInfo, status: dict[str, Any]) -> str:
    """Return "lost" or "silent" if the job's worker is, so that it may only seem to be running."""
    if job.state != "running":
        return ""
    is_served = status["queues"].get(job.queue, {}).get("workers")
    held = (it["id"] for w in status["departed"] for it in w["jobs"] if it["fate"] == "held")
    if not is_served or job.id in held or (job.waiting and job.waiting.kind == "lost"):
        return "lost"
    silent = (worker for worker in status["workers"] if worker["silent"])
    return "silent" if any(job.id == it["id"] for w in silent for it in w["running"]) else ""


def _trouble(queue: dict[str, Any]) -> str:
    if "error" in queue:
        return "unreadable"
    if queue["unserved"]:
        return "unserved"
    if queue["paused"]:
        return "paused"
    return "behind" if queue["latency"] >= BEHIND_SECONDS else ""


def _rank(queue: dict[str, Any]) -> float:
    # Healthy queues keep their order by name, so that their rows don't jump at each refresh.
    return -float(queue["latency"]) if queue["trouble"] else 0
