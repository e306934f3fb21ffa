"""The verbs that look at queues and repair them."""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any

from redis_tasks import admin, values
from redis_tasks.cli import worker
from redis_tasks.cli.output import plain, print_json, print_table
from redis_tasks.errors import BrokerUnavailable, ConfigurationError, InvalidArguments
from redis_tasks.integration import Integration, activate

Given = Mapping[str, Any]
_ROWS_FOR_PEOPLE = 100


def add_verbs(parser: ArgumentParser) -> dict[str, ArgumentParser]:
    """Returns each verb's parser, for a front end to add its own flags to."""
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    parsers: dict[str, ArgumentParser] = {}

    def verb(name: str, summary: str) -> ArgumentParser:
        parsers[name] = verbs.add_parser(name, help=summary, description=summary)
        if name != "worker":
            parsers[name].add_argument("--json", action="store_true", help="print JSON")
        return parsers[name]

    worker.add_worker_flags(verb("worker", worker.HELP))
    verb("status", "Show the queues and the workers.")
    listing = verb("jobs", "List the jobs in one state.")
    listing.add_argument("state", help=", ".join(admin.STATES))
    listing.add_argument("--limit", metavar="N", help="default: 100 in a table, all in JSON")
    for change in verb("retry", "Send dead jobs again."), verb("delete", "Delete dead jobs."):
        change.add_argument("ids", nargs="*", metavar="ID")
        change.add_argument("--all", action="store_true", help="every dead job that matches")
    for name in ("jobs", "retry", "delete"):
        parsers[name].add_argument("-Q", "--queue", help="only in this queue")
        parsers[name].add_argument("--task", help="only of the task with this name")
        parsers[name].add_argument("--error", help="only if the error contains this text")
    return parsers


def execute(integration: Callable[[], Integration], options: Given) -> int:
    """Run `options["verb"]`, and return the exit code."""

    def load() -> Integration:
        activate(loaded := integration())
        loaded.settings  # noqa: B018  a bad setting comes before any other error
        loaded.import_tasks()
        return loaded

    try:
        if options["verb"] == "worker":
            return worker.run(load, options)
        load()
        return _VERBS[options["verb"]](options)
    except (ConfigurationError, BrokerUnavailable, InvalidArguments) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as under `| head`
        return 1


def _status(options: Given) -> int:
    status = admin.status()
    if options["json"]:
        print_json(status)
        return 0
    columns = ["ready", "scheduled", "running", "dead", "latency", "workers"]
    print_table(
        ["QUEUE", *map(str.upper, columns)],
        (
            [name, *(queue[column] for column in columns)]
            for name, queue in status["queues"].items()
        ),
    )
    print()
    if not status["workers"]:
        print("No worker is running.")
        return 0
    print_table(
        ["WORKER", "QUEUES", "PROCESSES", "THREADS", "RUNNING"],
        (
            [
                f"{w['host']}:{w['pid']}",
                ",".join(w["queues"]),
                len(w["processes"]),
                w["threads"],
                len(w["running"]),
            ]
            for w in status["workers"]
        ),
    )
    return 0


def _filters(options: Given) -> dict[str, Any]:
    return {name: options[name] for name in ("queue", "task", "error")}


def _jobs(options: Given) -> int:
    try:
        limit = values.optional(values.integer(1))(options["limit"])
    except ValueError as error:
        raise ConfigurationError(f"--limit: {error}") from None
    found = admin.jobs(options["state"], **_filters(options))
    if options["json"]:
        fields = ("id", "task", "queue", "args", "error", "attempt", "time", "traceback")
        print_json([{name: getattr(job, name) for name in fields} for job in islice(found, limit)])
        return 0
    rows = [
        [
            job.id,
            job.task,
            job.time and f"{job.time:%Y-%m-%d %H:%M:%S}",
            json.dumps(plain(job.args), ensure_ascii=False),
            job.error,
        ]
        for job in islice(found, limit or _ROWS_FOR_PEOPLE)
    ]
    if rows:
        print_table(["ID", "TASK", "TIME (UTC)", "ARGUMENTS", "ERROR"], rows)
    else:
        print("No such jobs.")
    if next(found, None):
        print(f"These are the first {len(rows)}; --limit shows more.")
    return 0


def _change(operation: Callable[..., int], done: str, options: Given) -> int:
    ids, filters = options["ids"], _filters(options)
    if bool(ids) == options["all"]:
        raise ConfigurationError("give the ids of jobs or --all, but not both")
    missing = [job_id for job_id in dict.fromkeys(ids) if not operation(job_id, **filters)]
    count = len(set(ids)) - len(missing) if ids else operation(all=True, **filters)
    if options["json"]:
        print_json({done: count, "missing": missing})
    else:
        print(f"{done.capitalize()} {count} {'job' if count == 1 else 'jobs'}.")
    for job_id in missing:
        print(f"error: no dead job matches {job_id!r}", file=sys.stderr)
    return 1 if missing else 0


_VERBS: dict[str, Callable[[Given], int]] = {
    "status": _status,
    "jobs": _jobs,
    "retry": partial(_change, admin.retry, "retried"),
    "delete": partial(_change, admin.delete, "deleted"),
}
