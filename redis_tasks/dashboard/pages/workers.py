"""The page of workers: those that live, what they run, and those that have gone."""

from operator import itemgetter
from typing import Any

from redis_tasks import admin
from redis_tasks.dashboard import health
from redis_tasks.dashboard.rendering import render
from redis_tasks.dashboard.tables import Column, table
from redis_tasks.dashboard.web import Request, Response


def _name(worker: dict[str, Any]) -> str:
    return f"{worker['host']}:{worker['pid']}"


_LIVE = [
    Column("Worker", _name, numeric=False),
    Column("Running", lambda worker: len(worker["running"])),
    Column("Processes", lambda worker: len(worker["processes"])),
    Column("Threads each", itemgetter("threads")),
    Column("Started", itemgetter("since")),
    Column("Last seen", itemgetter("seen")),
]
_RUNNING = [
    Column("Job", itemgetter("task"), numeric=False),
    Column("Worker", lambda job: _name(job["worker"]), numeric=False),
    Column("Running for", itemgetter("seconds")),
]
_DEPARTED = [
    Column("Worker", _name, numeric=False),
    Column("Its jobs", lambda worker: -worker["held"] - sum(worker["counts"].values()), False),
    Column("Last seen", itemgetter("seen")),
]


def workers(request: Request) -> Response:
    status = admin.status()
    live = health.workers_of(status)
    running = [job | {"worker": worker} for worker in live for job in worker["running"]]
    running.sort(key=itemgetter("seconds"), reverse=True)
    # A deploy stops many workers, which mustn't push a lost one off the page.
    departed = sorted(status["departed"], key=lambda worker: worker["fate"] == "stopped")
    return render(
        request,
        "workers",
        workers=table(request, live, _LIVE),
        running=table(request, running, _RUNNING, most=50, parameter="sort-jobs"),
        departed=table(request, departed, _DEPARTED, most=20, parameter="sort-departed"),
    )
