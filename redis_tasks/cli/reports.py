"""The subcommands that change nothing. Each returns its exit code."""

import json
import time
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from redis_tasks import admin
from redis_tasks.cli.arguments import ParsedArgs, read_filters, read_flag
from redis_tasks.cli.output import (
    duration,
    plain,
    print_json,
    print_json_list,
    print_problem,
    print_table,
)
from redis_tasks.errors import NotTracked
from redis_tasks.utils import validators
from redis_tasks.utils.log import one_line

_DEFAULT_TABLE_ROWS = 100
_COUNTS = ("ready", "scheduled", "running", "dead")
_JOB_FIELDS = ("id", "task", "queue", "args", "error", "attempt", "time", "meta", "traceback")


def status(options: ParsedArgs) -> int:
    report = admin.status()
    if options["json"]:
        print_json(report)
    else:
        header = ["QUEUE", *map(str.upper, _COUNTS), "LATENCY", "WORKERS", ""]
        print_table(header, (_queue_row(*entry) for entry in report["queues"].items()))
        print()
        header = ["WORKER", "QUEUES", "PROCESSES", "THREADS", "RUNNING", "UP", ""]
        _table_or("No worker is running.", header, map(_worker_row, report["workers"]))
    errors = [queue["error"] for queue in report["queues"].values() if "error" in queue]
    for error in errors:
        print_problem("error", error)
    return 1 if errors else 0


def jobs(options: ParsedArgs) -> int:
    limit = read_flag(options, "limit", validators.integer(1))
    found = admin.jobs(options["state"], **read_filters(options))
    if options["json"]:
        print_json_list({f: getattr(job, f) for f in _JOB_FIELDS} for job in islice(found, limit))
        return 0
    rows = [
        [job.id, job.task, job.time, json.dumps(plain(job.args), ensure_ascii=False), job.error]
        for job in islice(found, limit or _DEFAULT_TABLE_ROWS)
    ]
    _table_or("No such jobs.", ["ID", "TASK", "TIME (UTC)", "ARGUMENTS", "ERROR"], rows)
    if next(found, None):
        print(f"These are the first {len(rows)}; --limit shows more.")
    return 0


def job(options: ParsedArgs) -> int:
    if not (found := admin.job(options["id"])):
        reason = "it has ended, or is far back in its queue"
        raise NotTracked(f"no job with the id {options['id']!r:.120} was found: {reason}.")
    fields = {name: getattr(found, name) for name in ("state", *_JOB_FIELDS)}
    if options["json"]:
        print_json(fields)
        return 0
    traceback = fields.pop("traceback")
    for name, value in fields.items():
        text = json.dumps(plain(value), ensure_ascii=False) if isinstance(value, dict) else value
        if value:
            print(f"{name:9}{one_line(str(text))}")
    for line in traceback.splitlines():
        print(one_line(line))
    return 0


def failures(options: ParsedArgs) -> int:
    groups = admin.failures(**read_filters(options))
    if options["json"]:
        print_json(groups)
        return 0
    header = ["JOBS", "QUEUE", "TASK", "ERROR", "LATEST (UTC)", "ITS MESSAGE"]
    rows = ([g.count, g.queue, g.task, g.type, g.latest, g.message] for g in groups)
    _table_or("No dead jobs.", header, rows)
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
    _table_or("No job has run in that time.", header, rows)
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


def _table_or(empty_message: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print the table, or `empty_message` if it has no rows."""
    if rows := list(rows):
        print_table(header, rows)
    else:
        print(empty_message)


def _queue_row(name: str, queue: dict[str, Any]) -> list[Any]:
    if "error" in queue:
        return [name, *"?" * 6, "can't be read"]
    stranded = not queue["workers"] and (queue["ready"] or queue["running"] or queue["latency"])
    remark = "paused" if queue["paused"] else "no worker" if stranded else ""
    return [
        name,
        *(queue[c] for c in _COUNTS),
        duration(queue["latency"]),
        queue["workers"],
        remark,
    ]


def _worker_row(worker: dict[str, Any]) -> list[Any]:
    return [
        f"{worker['host']}:{worker['pid']}",
        ",".join(worker["queues"]),
        len(worker["processes"]),
        worker["threads"],
        len(worker["running"]),
        duration(max(0.0, time.time() - worker["since"])),
        "stopping" if worker["stopping"] else "",
    ]
