"""The page of schedules, with each one's last run and next tick."""

from operator import attrgetter

from redis_tasks import admin
from redis_tasks.dashboard.rendering import render
from redis_tasks.dashboard.tables import Column, table
from redis_tasks.dashboard.web import Request, Response

MOST_SCHEDULES = 100

_COLUMNS = [
    Column("Schedule", attrgetter("name"), numeric=False),
    Column("Repeats", attrgetter("spec"), numeric=False),
    Column("Queue", attrgetter("queue"), numeric=False),
    Column("Last run", lambda schedule: schedule.last_run and schedule.last_run.time),
    Column("Next tick", lambda schedule: None if schedule.paused else schedule.next_tick),
]


def schedules(request: Request) -> Response:
    # The schedules come from the code, but only Redis knows whether their queues have workers.
    queues = admin.status()["queues"]
    found = admin.schedules(search=request.get("name") or None, limit=MOST_SCHEDULES + 1)
    return render(
        request,
        "schedules",
        table=table(request, found[:MOST_SCHEDULES], _COLUMNS, most=MOST_SCHEDULES),
        has_more=len(found) > MOST_SCHEDULES,
        queues=queues,
    )
