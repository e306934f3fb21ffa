"""The subcommands that change something. Each returns its exit code."""

import sys
from collections.abc import Callable, Collection
from typing import Any

from redis_tasks import admin
from redis_tasks.cli.arguments import ParsedArgs, read_filters, read_queue
from redis_tasks.cli.output import print_json, print_problem
from redis_tasks.errors import ConfigurationError, NotTracked
from redis_tasks.protocol.message import queue_of
from redis_tasks.tasks.decorator import send
from redis_tasks.tasks.registry import registry
from redis_tasks.utils import validators
from redis_tasks.utils.log import one_line

_BAR_AFTER = 0.5  # seconds


def repair(operation: Callable[..., int], done: str, options: ParsedArgs) -> int:
    """Run `retry` or `delete`. `done` is the word for the report, such as "retried"."""
    ids = _ids(options)
    if bool(options["ids"]) == options["all"]:
        advice = ", but not both" if options["all"] else ". `jobs dead` lists them"
        raise ConfigurationError(f"give the ids of jobs or --all{advice}")
    filters = read_filters(options)
    missing = [job_id for job_id in ids if not operation(job_id, **filters)]
    count = _repair_all(operation, done, filters) if options["all"] else len(ids) - len(missing)
    message = f"{done.capitalize()} {count:,} {'job' if count == 1 else 'jobs'}."
    _print_result(options, {done: count, "missing": missing}, message)
    if not count and (name := filters.get("task")):
        dead = {group.task for group in admin.failures()}
        if name not in dead and (hint := _suggest_task(name, dead)):
            print_problem("warning", f"no dead job's task is named {name!r}.{hint}")
    for job_id in missing:
        print_problem("error", f"no dead job matches {job_id!r}")
    return 1 if missing else 0


def cancel(options: ParsedArgs) -> int:
    cancelled, missing = [], []
    for job_id in _ids(options):
        try:
            message = _cancel(job_id)
        except NotTracked as error:
            print_problem("error", error)
            missing.append(job_id)
        else:
            cancelled.append(job_id)
            if not options["json"]:
                print(one_line(message))
    if options["json"]:
        print_json({"cancelled": len(cancelled), "missing": missing})
    return 1 if missing else 0


def set_paused(paused: bool, options: ParsedArgs) -> int:
    queue = read_queue(options["queue"])
    (admin.pause if paused else admin.resume)(queue)
    message = f"Paused {queue}. Its running jobs will finish." if paused else f"Resumed {queue}."
    _print_result(options, {"queue": queue, "paused": paused}, message)
    return 0


def send_job(options: ParsedArgs) -> int:
    name = options["task"].strip()
    flags = ("queue", "countdown", "priority")
    using = {flag: options[flag] for flag in flags if options[flag] is not None}
    if registry and name not in registry and "queue" not in using:
        hint = _suggest_task(name, registry)
        raise ConfigurationError(
            f"no task is named {validators.shown(name)}.{hint} "
            "If another app runs it, give its --queue."
        )
    args = _read_arguments(options["json_args"])
    if "queue" in using:
        using["queue"] = read_queue(using["queue"])
    job = send(name, args, **using)
    if name not in registry:
        print_problem(
            "warning", f"{name} isn't imported here, so its options and types don't apply"
        )
    _print_result(options, {"id": job.id, "task": name, "queue": queue_of(job.id)}, job.id)
    return 0


def _suggest_task(name: str, names: Collection[str]) -> str:
    """Return a "Did you mean" hint, preferring a task whose full name ends with `name`."""
    matches = [full for full in names if f".{full}".lower().endswith(f".{name.lower()}")]
    return f" Did you mean {min(matches)}?" if matches else validators.suggestion(name, names)


def _ids(options: ParsedArgs) -> list[str]:
    """Return the given job ids without repeats. Spaces or commas may separate them."""
    parts = (part for given in options["ids"] for part in given.replace(",", " ").split() or [""])
    return list(dict.fromkeys(parts))


def _print_result(options: ParsedArgs, for_scripts: dict[str, Any], for_people: str) -> None:
    if options["json"]:
        print_json(for_scripts)
    else:
        print(for_people)


def _repair_all(operation: Callable[..., int], done: str, filters: dict[str, Any]) -> int:
    from tqdm import tqdm  # slow to import

    total = None if "error" in filters else admin.count_dead(**filters)
    # With `disable=None`, tqdm draws the bar only on a terminal.
    with tqdm(desc=done, total=total, unit=" jobs", delay=_BAR_AFTER, disable=None) as bar:
        return operation(all=True, progress=lambda count: bar.update(count - bar.n), **filters)


def _cancel(job_id: str) -> str:
    """Cancel a job and return the message to print, or raise NotTracked.

    Redis accepts a cancellation for any id, so look the job up first to detect a wrong one.
    """
    found = admin.job(job_id)
    if not admin.cancel(job_id):
        raise NotTracked(f"job {job_id} has already ended ({found.state if found else 'dead'})")
    if found:
        return f"Cancelled {job_id}."
    if admin.page("ready", queue=queue_of(job_id), limit=admin.LOOK_AHEAD).next:
        return f"Marked {job_id}. Its queue is too long to search; if it waits there, it won't run."
    raise NotTracked(f"job {job_id} isn't waiting or running: it has ended, or the id is wrong")


def _read_arguments(given: str) -> dict[str, Any]:
    return admin.read_arguments(sys.stdin.buffer.read() if given.strip() == "-" else given)
