"""The subcommands that show jobs. What is meant for people has its secrets masked; JSON hasn't."""

from collections.abc import Generator
from itertools import islice
from typing import Any

from redis_tasks import admin
from redis_tasks.cli.arguments import ParsedArgs, read_filters, read_flag, suggest_task
from redis_tasks.cli.output import (
    duration,
    print_json,
    print_json_list,
    print_problem,
    print_table,
    progress_bar,
)
from redis_tasks.errors import NotTracked
from redis_tasks.tasks.registry import registry
from redis_tasks.utils import validators
from redis_tasks.utils.log import one_line
from redis_tasks.utils.masking import Mask

_DEFAULT_TABLE_ROWS = 100
_LISTED = (
    "id",
    "task",
    "queue",
    "state",
    "args",
    "error",
    "attempt",
    "time",
    "meta",
    "traceback",
    "worker",
    "seconds",
)
_SHOWN = (
    *_LISTED,
    "shortened",
    "story",
    "waiting",
    "progress",
    "result",
    "workflow",
    "successors",
    "schedule",
)


def jobs(options: ParsedArgs) -> int:
    limit = read_flag(options, "limit", validators.integer(1))
    found = _matching(options["state"], read_filters(options))
    if options["json"]:
        print_json_list({f: getattr(job, f) for f in _LISTED} for job in islice(found, limit))
        return 0
    shown = list(islice(found, limit or _DEFAULT_TABLE_ROWS))
    has_more = any(found)
    found.close()  # this clears the progress bar
    header = ["ID", "TASK", "STATE", "TIME (UTC)", "ARGUMENTS", "ERROR"]
    if shown:
        print_table(header, map(_row, shown))
    elif options["state"].strip().lower() in ("all", "succeeded", "cancelled"):
        print(f"No such jobs. {_reach()}")
    else:
        print("No such jobs.")
    if (
        not shown
        and (name := options["task"])
        and name not in registry
        and (hint := suggest_task(name, registry))
    ):
        print_problem("warning", f"no job's task is named {name!r}.{hint}")
    if has_more:
        print(f"These are the first {len(shown)}; --limit shows more.")
    return 0


def job(options: ParsedArgs) -> int:
    if not (found := admin.job(options["id"])):
        raise unknown(options["id"], "A job can't be found before its transaction commits.")
    if options["json"]:
        print_json({name: getattr(found, name) for name in _SHOWN})
        return 0
    mask, progress = Mask(found.args, found.meta), found.progress
    facts = {name: getattr(found, name) for name in ("state", "id", "task", "queue", "attempt")}
    facts |= {
        "args": mask.line(found.args, 2000) + " (cut short)" * found.shortened,
        "meta": mask.line(found.meta, 2000),
        "time": found.time and f"{found.time:%Y-%m-%d %H:%M:%S} UTC",
        "worker": found.worker,
        "waits": found.waiting and " ".join([found.waiting.reason, *found.waiting.jobs[:3]]),
        "progress": progress and mask.text(_progress(*progress)),
        "result": found.has_result and mask.block(found.result),
        "schedule": found.schedule,
        "workflow": found.workflow,
        "next": " ".join(found.successors[:10]),  # these steps wait for it
        "error": found.error and mask.text(found.error),
    }
    for name, value in facts.items():
        if value:
            print(f"{name:9}{one_line(str(value))}")
    if found.story:
        print()
        rows = (
            [it.time, it.attempt, it.kind, it.worker, duration(it.seconds), mask.text(it.detail)]
            for it in found.story
        )
        print_table(["TIME (UTC)", "ATTEMPT", "EVENT", "WORKER", "RAN", ""], rows)
    for line in mask.text(found.traceback and f"\n{found.traceback}").splitlines():
        print(one_line(line))
    return 0


def unknown(job_id: str, if_uncommitted: str) -> NotTracked:
    """Return the error for a job that Redis doesn't have."""
    if (place := admin.where_unsent(job_id)) == "outbox":
        return NotTracked(f"job {job_id} waits in an outbox, until a worker sends it to Redis.")
    message = f"no job with the id {job_id!r:.120} was found. {_reach()}"
    return NotTracked(f"{message} {if_uncommitted}" if place else message)


def _matching(state: str, filters: dict[str, Any]) -> Generator[admin.JobInfo, None, None]:
    """Yield the jobs. A long search shows how far it has come."""
    if "search" not in filters:
        yield from admin.jobs(state, **filters)
        return
    after: str | None = ""
    with progress_bar("searched", stays=False) as bar:
        while after is not None:
            page = admin.page(state, after=after, limit=_DEFAULT_TABLE_ROWS, **filters)
            bar.update(page.looked)
            after = page.next
            yield from page.jobs


def _row(job: admin.JobInfo) -> list[Any]:
    mask = Mask(job.args, job.meta)
    return [job.id, job.task, job.state, job.time, mask.line(job.args), mask.text(job.error or "")]


def _progress(done: float, total: float | None, message: str) -> str:
    share = f" of {total:,.10g} ({done / total:.0%})" if total else ""
    return f"{done:,.10g}{share} {message}".strip()


def _reach() -> str:
    if not admin.history_setting():
        return "HISTORY is off, so ended jobs aren't kept."
    if start := admin.history_start():
        return f"The history reaches back to {start:%Y-%m-%d %H:%M:%S} UTC."
    return "The history has no job that a worker has ended."
