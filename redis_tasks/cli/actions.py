"""The subcommands that change something. Each returns its exit code."""

import sys
from collections.abc import Callable
from typing import Any

from redis_tasks import admin
from redis_tasks.cli.arguments import ParsedArgs, read_filters, read_queue, suggest_task
from redis_tasks.cli.job_reports import unknown
from redis_tasks.cli.output import (
    print_json,
    print_problem,
    print_result,
    progress_bar,
)
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.message import queue_of
from redis_tasks.tasks.decorator import send
from redis_tasks.tasks.registry import registry
from redis_tasks.utils import validators
from redis_tasks.utils.log import one_line
from redis_tasks.utils.words import counted


def repair(operation: Callable[..., int], done: str, options: ParsedArgs) -> int:
    """Run `retry` or `delete`. `done` is the word for the report, such as "retried"."""
    ids = _ids(options)
    if bool(options["ids"]) == options["all"]:
        advice = ", but not both" if options["all"] else ". `jobs dead` lists them"
        raise ConfigurationError(f"give the ids of jobs or --all{advice}")
    filters = read_filters(options)
    missing = [job_id for job_id in ids if not operation(job_id, **filters)]
    count = len(ids) - len(missing)
    if options["all"]:
        count = _repair_all(operation, done, filters, _may_ask(options))
    message = f"{done.capitalize()} {counted(count, 'job')}."
    print_result(options["json"], {done: count, "missing": missing}, message)
    if not count and (name := filters.get("task")):
        dead = {group.task for group in admin.failures()}
        if name not in dead and (hint := suggest_task(name, dead)):
            print_problem("warning", f"no dead job's task is named {name!r}.{hint}")
    for job_id in missing:
        print_problem("error", f"no dead job matches {job_id!r}")
    return 1 if missing else 0


def cancel(options: ParsedArgs) -> int:
    ids, missing = _ids(options), []
    for job_id, state in zip(ids, admin.cancel_each(ids), strict=True):
        if not state:
            print_problem("error", _why_not_cancelled(job_id))
            missing.append(job_id)
        elif not options["json"]:
            stopping = " It was running, and is being stopped." * (state == "running")
            print(one_line(f"Cancelled {job_id}.{stopping}"))
    if options["json"]:
        print_json({"cancelled": len(ids) - len(missing), "missing": missing})
    return 1 if missing else 0


def purge(options: ParsedArgs) -> int:
    filters = read_filters(options)
    if not (queue := filters.get("queue")):
        raise ConfigurationError("expected the name of a queue")
    task, counts = filters.get("task"), admin.status()["queues"].get(queue, {})
    waiting = counts.get("ready", 0) + counts.get("scheduled", 0)
    if waiting and _may_ask(options):
        which = f"those of {task} among " if task else ""
        _confirm(f"Cancel {which}the {counted(waiting, 'job')} waiting in {queue}?")
    with progress_bar("cancelled", None if task else waiting) as bar:
        count = admin.purge(queue, task, lambda count: bar.update(count - bar.n))
    message = f"Cancelled {counted(count, 'job')} in {queue}."
    print_result(options["json"], {"queue": queue, "cancelled": count}, message)
    if task and not count and task not in registry and (hint := suggest_task(task, registry)):
        print_problem("warning", f"no task is named {task!r}.{hint}")
    return 0


def set_paused(paused: bool, options: ParsedArgs) -> int:
    queue = read_queue(options["queue"])
    (admin.pause if paused else admin.resume)(queue)
    message = f"Paused {queue}. Its running jobs will finish." if paused else f"Resumed {queue}."
    print_result(options["json"], {"queue": queue, "paused": paused}, message)
    return 0


def send_job(options: ParsedArgs) -> int:
    name = options["task"].strip()
    flags = ("queue", "countdown", "priority")
    using = {flag: options[flag] for flag in flags if options[flag] is not None}
    if registry and name not in registry and "queue" not in using:
        hint = suggest_task(name, registry)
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
    print_result(options["json"], {"id": job.id, "task": name, "queue": queue_of(job.id)}, job.id)
    return 0


def _ids(options: ParsedArgs) -> list[str]:
    """Return the given job ids without repeats. Spaces or commas may separate them."""
    parts = (part for given in options["ids"] for part in given.replace(",", " ").split() or [""])
    return list(dict.fromkeys(parts))


def _repair_all(
    operation: Callable[..., int], done: str, filters: dict[str, Any], asks: bool
) -> int:
    total = None if filters.keys() & {"error", "search"} else admin.count_dead(**filters)
    if asks:
        survey = admin.survey_dead(**filters)
        if not (total := survey.count):
            return 0
        steps = f" The later steps of {survey.steps:,} of them are cancelled." * bool(survey.steps)
        _confirm(f"Delete {counted(total, 'dead job')} for good?{steps}")
        filters = filters | {"before": survey.newest}  # nobody has agreed to those that die later
    with progress_bar(done, total) as bar:
        return operation(all=True, progress=lambda count: bar.update(count - bar.n), **filters)


def _may_ask(options: ParsedArgs) -> bool:
    return not options.get("yes", True) and sys.stdin.isatty()


def _confirm(question: str) -> None:
    print(f"{one_line(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise ConfigurationError("nothing was changed")


def _why_not_cancelled(job_id: str) -> str:
    if found := admin.job(job_id):
        return f"job {job_id} has already ended ({found.state})"
    return str(unknown(job_id, "If its transaction is still open, the job won't run."))


def _read_arguments(given: str) -> dict[str, Any]:
    return admin.read_arguments(sys.stdin.buffer.read() if given.strip() == "-" else given)
