"""The subcommands that change nothing. Each returns its exit code."""

import sys
import threading
import time
from typing import Any

from redis_tasks import admin
from redis_tasks.cli.arguments import ParsedArgs, read_filters, read_flag
from redis_tasks.cli.output import (
    duration,
    print_json,
    print_problem,
    print_table,
    print_table_or,
)
from redis_tasks.cli.worker import read_address
from redis_tasks.errors import BrokerUnavailable, ConfigurationError
from redis_tasks.utils.log import one_line
from redis_tasks.utils.masking import Mask

_MAX_DEPARTED = 10
_COUNTS = ("ready", "scheduled", "running", "dead")


def status(options: ParsedArgs) -> int:
    report = admin.status()
    if options["json"]:
        print_json(report)
    else:
        header = ["QUEUE", *map(str.upper, _COUNTS), "LATENCY", "WORKERS", ""]
        print_table(header, (_queue_row(*entry) for entry in report["queues"].items()))
        print()
        header = ["WORKER", "QUEUES", "PROCESSES", "THREADS", "RUNNING", "UP", ""]
        print_table_or("No worker is running.", header, map(_worker_row, report["workers"]))
        if departed := report["departed"][:_MAX_DEPARTED]:
            print()
            print_table(["GONE", "LAST SEEN", "HOW", "ITS JOBS"], map(_departed_row, departed))
    errors = [queue["error"] for queue in report["queues"].values() if "error" in queue]
    for error in errors:
        print_problem("error", error)
    return 1 if errors else 0


def failures(options: ParsedArgs) -> int:
    groups = admin.failures(**read_filters(options))
    if options["json"]:
        print_json(groups)
        return 0
    header = ["JOBS", "QUEUE", "TASK", "ERROR", "LATEST (UTC)", "ITS MESSAGE"]
    rows = (
        [g.count, g.queue, g.task, g.type, g.latest, Mask(g.args).text(g.message)] for g in groups
    )
    print_table_or("No dead jobs.", header, rows)
    return 0


def stats(options: ParsedArgs) -> int:
    tasks = admin.task_stats(options["span"], **read_filters(options))
    if options["json"]:
        print_json(tasks)
        return 0
    times = ("run_p50", "run_p95", "run_max", "wait_p50", "wait_p95")
    header = ["TASK", "QUEUE", "SUCCEEDED", "FAILED", *(t.upper().replace("_", " ") for t in times)]
    rows = (
        [
            row.task,
            row.queue,
            row.succeeded,
            row.failed,
            *(duration(getattr(row, t)) for t in times),
        ]
        for row in tasks
    )
    print_table_or("No job has run in that time.", header, rows)
    return 0


def metrics(options: ParsedArgs) -> int:
    if not (address := read_flag(options, "http", read_address)):
        print(admin.metrics(), end="")
        return 0
    from redis_tasks.utils.http import TEXT, serve  # slow to import

    def answer(path: str, accept: str) -> tuple[int, str, bytes]:
        try:
            return (200, TEXT, admin.metrics().encode()) if path == "/metrics" else (404, TEXT, b"")
        except BrokerUnavailable as error:
            return 503, TEXT, f"{error}\n".encode()

    try:
        print(f"/metrics is at {serve(address, answer)}", file=sys.stderr)
    except ValueError as error:
        raise ConfigurationError(f"--http: {error}") from None
    threading.Event().wait()
    return 0


def doctor(options: ParsedArgs) -> int:
    findings = admin.doctor()
    if options["json"]:
        print_json(findings)
    else:
        for finding in findings:
            print(f"{finding.level:9}{finding.check:13}{one_line(finding.message)}")
            if finding.remedy:
                print(f"{'':22}{one_line(finding.remedy)}")
    return 1 if any(finding.level == "error" for finding in findings) else 0


def _queue_row(name: str, queue: dict[str, Any]) -> list[Any]:
    if "error" in queue:
        return [name, *"?" * 6, "can't be read"]
    remark = "paused" if queue["paused"] else "no worker" if queue["unserved"] else ""
    if queue["limit"] and not remark:
        remark = f"{queue['limited']:,} held by {queue['limit']}"
    return [
        name,
        *(queue[c] for c in _COUNTS),
        duration(queue["latency"]),
        queue["workers"],
        remark,
    ]


def _worker_row(worker: dict[str, Any]) -> list[Any]:
    silence = time.time() - worker["seen"]
    return [
        f"{worker['host']}:{worker['pid']}",
        ",".join(worker["queues"]),
        len(worker["processes"]),
        worker["threads"],
        len(worker["running"]),
        duration(max(0.0, time.time() - worker["since"])),
        f"silent for {duration(silence)}" if worker["silent"] else "stopping" * worker["stopping"],
    ]


def _departed_row(worker: dict[str, Any]) -> list[Any]:
    counts = worker["counts"] | {"waiting for a worker to take them back": worker["held"]}
    return [
        f"{worker['host']}:{worker['pid']}",
        f"{duration(max(0.0, time.time() - worker['seen']))} ago",
        f"a process {worker['cause']}" if worker["fate"] == "crashed" else worker["fate"],
        ", ".join(f"{count:,} {fate}" for fate, count in counts.items() if count) or "none left",
    ]
