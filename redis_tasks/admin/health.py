"""`doctor`: whether this Redis and these workers can keep the library's promises."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from redis_tasks.admin.overview import inspectors, status
from redis_tasks.admin.stats import task_stats
from redis_tasks.app.application import current_app
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.broker.server_check import ServerInfo, evicts_jobs, is_too_old
from redis_tasks.config.settings import Settings

_NEARLY_FULL = 0.9


@dataclass(frozen=True, slots=True)
class Finding:
    """An "error" is losing or holding up jobs, or may at any moment. A "warning" needs a fault."""

    check: str
    level: Literal["ok", "warning", "error"]
    message: str
    remedy: str = ""


def doctor() -> list[Finding]:
    """Examines every server that holds a queue. Servers that agree are reported once."""
    settings, report = current_app().settings, status()
    found = [finding for queue in inspectors(None) for finding in _server(queue, settings)]
    found += list(_queues(report["queues"])) or [Finding("queues", "ok", "No jobs are stranded.")]
    found += _grace(report["workers"])
    return list(dict.fromkeys(found))


def _server(queue: QueueInspector, settings: Settings) -> list[Finding]:
    info, denial = queue.server_info(), None
    if settings.wait_replicas and info.get("role") != "slave" and not queue.may_wait():
        message = "Redis denies WAIT, so sends are unconfirmed: a failover may lose jobs."
        denial = Finding("replicas", "warning", message, "Allow WAIT for this user.")
    if not info:
        remedy = "Allow INFO for this user, or check the version, eviction and AOF yourself."
        unseen = Finding("server", "warning", "Redis denies INFO, so it can't be examined.", remedy)
        return [unseen, denial] if denial else [unseen]
    return [
        _version(info),
        _eviction(info, settings),
        _memory(info),
        _persistence(info),
        denial or _replicas(info, settings),
    ]


def _version(info: ServerInfo) -> Finding:
    version = info.get("redis_version", "0.0")
    name = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {version}"
    if is_too_old(version):
        return Finding("version", "error", f"{name} is too old.", "Upgrade to 6.2 or later.")
    return Finding("version", "ok", f"{name}.")


def _eviction(info: ServerInfo, settings: Settings) -> Finding:
    policy = info.get("maxmemory_policy", "unknown")
    said, remedy = f"maxmemory-policy is {policy}", "Set `maxmemory-policy noeviction`."
    if policy == "noeviction":
        return Finding("eviction", "ok", f"{said}.")
    if evicts_jobs(policy):
        message = f"{said}: a full Redis drops jobs."
        return Finding(
            "eviction", "warning" if settings.allow_eviction else "error", message, remedy
        )
    message = f"{said}: a full Redis may drop results, rate limits and schedules' last ticks."
    return Finding("eviction", "warning", message, remedy)


def _memory(info: ServerInfo) -> Finding:
    used, most = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    if not most or used < most * _NEARLY_FULL:
        return Finding(
            "memory", "ok", "Under 90% of maxmemory." if most else "No maxmemory is set."
        )
    message = f"Redis uses {used / most:.0%} of maxmemory, at which it refuses new jobs."
    remedy = "Raise maxmemory, add workers, or delete dead jobs."
    return Finding("memory", "error" if used >= most else "warning", message, remedy)


def _persistence(info: ServerInfo) -> Finding:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        remedy = "See Redis's log: its disk may be full or read-only."
        return Finding("persistence", "error", "Redis's last write to disk failed.", remedy)
    if info.get("aof_enabled") == "1":
        return Finding("persistence", "ok", "The append-only file is on.")
    message = (
        "The append-only file is off: a crash of Redis loses the jobs since its last snapshot."
    )
    return Finding("persistence", "warning", message, "Set `appendonly yes`.")


def _replicas(info: ServerInfo, settings: Settings) -> Finding:
    if info.get("role") == "slave":
        remedy = "Point URL at the primary, or use redis+sentinel://."
        return Finding("replicas", "error", "This server is a replica, and takes no jobs.", remedy)
    have, wanted = int(info.get("connected_slaves", 0)), settings.wait_replicas
    said = f"{have} connected, and WAIT_REPLICAS is {wanted}"
    if have < wanted:
        remedy = "Add or repair a replica."
    elif have and not wanted:
        remedy = "Set WAIT_REPLICAS to 1, so that a replica confirms each send."
    else:
        return Finding("replicas", "ok", f"{said}.")
    return Finding("replicas", "warning", f"{said}: a failover may lose jobs.", remedy)


def _queues(queues: Mapping[str, Any]) -> Iterator[Finding]:
    for name, queue in queues.items():
        jobs = queue["ready"] + queue["scheduled"] + queue["running"]
        holds = f"Queue {name} holds {jobs:,} {'job' if jobs == 1 else 'jobs'}"
        if "error" in queue:
            yield Finding("queues", "error", f"Queue {name} can't be read.", queue["error"])
        elif queue["paused"]:
            yield Finding("queues", "warning", f"{holds} and is paused.", f"Run `resume {name}`.")
        elif jobs and not queue["workers"]:
            remedy = f"Start a worker, or add {name} to one's --queues."
            yield Finding("queues", "error", f"{holds} and has no worker.", remedy)


def _grace(workers: list[dict[str, Any]]) -> list[Finding]:
    if not workers:
        message = "No worker is running, so there is no grace to check."
        return [Finding("grace", "warning", message, "Start the workers, and run this again.")]
    ended = task_stats("day")
    overruns: dict[str, tuple[float, float]] = {}  # the longest run, and the shortest grace
    for worker in sorted(workers, key=lambda worker: -worker["grace"]):
        seen = [(row.run_max or 0, row.task) for row in ended if row.queue in worker["queues"]]
        seen += [(job["seconds"], job["task"]) for job in worker["running"]]
        overruns |= {t: (s, worker["grace"]) for s, t in sorted(seen) if s > worker["grace"]}
    return [
        Finding(
            "grace",
            "warning",
            f"{task} has run for about {seconds:,.1f} s, and a worker's grace is {grace:g} s: "
            "a deploy would interrupt it.",
            f"If it has no checkpoints, add some or raise --grace to {math.ceil(seconds * 1.25)}.",
        )
        for task, (seconds, grace) in sorted(overruns.items())
    ] or [Finding("grace", "ok", "It covers every run of the last day.")]
