"""Implements `doctor`, which checks that Redis and the workers can keep jobs safe."""

import math
import shlex
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from redis_tasks.admin.overview import inspectors, status
from redis_tasks.admin.stats import task_stats
from redis_tasks.app.application import App, current_app
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.broker.queues import DISCOVER_EVERY
from redis_tasks.broker.server_check import ServerInfo, evicts_jobs, is_too_old
from redis_tasks.config.settings import Settings
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.outbox.relay import measure
from redis_tasks.protocol.keys import names_key
from redis_tasks.protocol.outbox import OutboxDatabase
from redis_tasks.utils.log import first_line, one_line
from redis_tasks.utils.words import counted

_NEARLY_FULL = 0.9
_OUTBOX_OVERDUE = 30.0  # seconds; a relay takes a row within 15
_DISCOVERY_TIME = DISCOVER_EVERY + 1


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one check.

    An "error" is losing or holding up jobs, or may do so at any moment. A "warning" does harm only
    if something else fails.
    """

    check: str
    level: Literal["ok", "warning", "error"]
    message: str
    remedy: str = ""


def doctor() -> list[Finding]:
    """Check the queues, their servers, the workers and the outboxes. No finding is repeated."""
    app = current_app()
    of_outboxes = outboxes()
    try:
        report = _status_after_discovery()
        found = [finding for queue in inspectors(None) for finding in _server(queue, app.settings)]
    except BrokerUnavailable as error:
        if not of_outboxes:
            raise
        return [
            Finding("server", "error", str(error), "Start Redis, or correct URL."),
            *of_outboxes,
        ]
    found += list(_queues(report["queues"])) or [Finding("queues", "ok", "No jobs are stranded.")]
    found += _grace(report["workers"])
    return list(dict.fromkeys(found + of_outboxes))


def outboxes() -> list[Finding]:
    """Check only the outboxes. This works while Redis is away."""
    app = current_app()
    return [finding for each in app.outbox_databases() for finding in _outbox(each, app)]


def _status_after_discovery() -> dict[str, Any]:
    """Return the status, once the workers have had time to find a queue that is new to them."""
    deadline = time.monotonic() + _DISCOVERY_TIME
    while True:
        report = status()
        is_unserved = any(queue["unserved"] for queue in report["queues"].values())
        if not (is_unserved and report["workers"]) or time.monotonic() > deadline:
            return report
        time.sleep(0.25)


def _server(inspector: QueueInspector, settings: Settings) -> list[Finding]:
    info, denial = inspector.server_info(), None
    if settings.wait_replicas and info.get("role") != "slave" and not inspector.may_wait():
        message = "Redis denies WAIT, so sends are unconfirmed: a failover may lose jobs."
        denial = Finding("replicas", "warning", message, "Allow WAIT for this user.")
    if not info:
        remedy = "Allow INFO for this user, or check the version, eviction and AOF yourself."
        no_info = Finding(
            "server", "warning", "Redis denies INFO, so it can't be examined.", remedy
        )
        return [no_info, denial] if denial else [no_info]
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
    fact, remedy = f"maxmemory-policy is {policy}", "Set `maxmemory-policy noeviction`."
    if policy == "noeviction":
        return Finding("eviction", "ok", f"{fact}.")
    if evicts_jobs(policy):
        message = f"{fact}: a full Redis drops jobs."
        return Finding(
            "eviction", "warning" if settings.allow_eviction else "error", message, remedy
        )
    message = f"{fact}: a full Redis may drop results, rate limits and schedules' last ticks."
    return Finding("eviction", "warning", message, remedy)


def _memory(info: ServerInfo) -> Finding:
    used, limit = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    if not limit or used < limit * _NEARLY_FULL:
        message = "Under 90% of maxmemory." if limit else "No maxmemory is set."
        return Finding("memory", "ok", message)
    message = f"Redis uses {used / limit:.0%} of maxmemory, at which it refuses new jobs."
    remedy = "Raise maxmemory, add workers, or delete dead jobs."
    return Finding("memory", "error" if used >= limit else "warning", message, remedy)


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
    connected, wanted = int(info.get("connected_slaves", 0)), settings.wait_replicas
    fact = f"{connected} connected, and WAIT_REPLICAS is {wanted}"
    if connected < wanted:
        remedy = "Add or repair a replica."
    elif connected and not wanted:
        remedy = "Set WAIT_REPLICAS to 1, so that a replica confirms each send."
    else:
        return Finding("replicas", "ok", f"{fact}.")
    return Finding("replicas", "warning", f"{fact}: a failover may lose jobs.", remedy)


def _queues(queues: Mapping[str, Any]) -> Iterator[Finding]:
    for name, queue in queues.items():
        jobs = queue["ready"] + queue["scheduled"] + queue["running"]
        holds = f"Queue {name} holds {counted(jobs, 'job')}"
        if "error" in queue:
            yield Finding("queues", "error", f"Queue {name} can't be read.", queue["error"])
        elif queue["paused"]:
            yield Finding("queues", "warning", f"{holds} and is paused.", f"Run `resume {name}`.")
        elif queue["unserved"]:
            remedy = f"Start a worker, or add {name} to one's --queues."
            yield Finding("queues", "error", f"{holds} and has no worker.", remedy)


def _outbox(database: OutboxDatabase, app: App) -> Iterator[Finding]:
    subject = f"The outbox of database {database.name!r}"
    try:
        backlog = measure(database, app.broker)
    except database.errors as error:
        yield Finding("outbox", "error", f"{subject} can't be read.", first_line(error))
        return
    if backlog is None:
        return
    holds = f"{subject} holds {counted(backlog.rows, 'job')}"
    holds += f", the oldest for {backlog.oldest:,.0f} s." if backlog.rows else "."
    if backlog.oldest > _OUTBOX_OVERDUE:
        yield Finding("outbox", "error", holds, "Start a worker, and see that it reaches Redis.")
    else:
        yield Finding("outbox", "ok", holds)
    for other, count in backlog.abandoned.items():
        redis, prefix = one_line(other.redis), one_line(other.prefix)
        message = f"{subject} holds {count:,} old job(s) for Redis {redis} and PREFIX {prefix}."
        remedy = "Start a worker with those settings."
        if other.prefix == app.settings.prefix:
            command = shlex.join(["ZADD", names_key(prefix).decode(), "0", redis])
            remedy += f" If that Redis has moved here, give this one the command: {command}"
        yield Finding("outbox", "warning", message, remedy)


def _grace(workers: list[dict[str, Any]]) -> list[Finding]:
    """Warn about each task that has run for longer than the `--grace` of its worker."""
    if not workers:
        message = "No worker is running, so there is no grace to check."
        return [Finding("grace", "warning", message, "Start the workers, and run this again.")]
    last_day = task_stats("day")
    # Each task maps to its longest run and the shortest grace that it exceeds.
    overruns: dict[str, tuple[float, float]] = {}
    for worker in sorted(workers, key=lambda worker: -worker["grace"]):
        run_times = [
            (row.run_max or 0, row.task) for row in last_day if row.queue in worker["queues"]
        ]
        run_times += [(job["seconds"], job["task"]) for job in worker["running"]]
        overruns |= {t: (s, worker["grace"]) for s, t in sorted(run_times) if s > worker["grace"]}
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
