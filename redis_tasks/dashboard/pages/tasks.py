"""The pages of statistics: every task side by side, and one task over time."""

from collections import Counter
from operator import attrgetter

from redis_tasks import admin
from redis_tasks.dashboard.charts import Chart
from redis_tasks.dashboard.pages.failures import failure_table, mix_of
from redis_tasks.dashboard.rendering import render
from redis_tasks.dashboard.tables import Column, table
from redis_tasks.dashboard.web import Request, Response

_TIMINGS = ("run_p50", "run_p95", "run_max", "wait_p50", "wait_p95")


def tasks(request: Request) -> Response:
    wanted = request.given("queue")
    rows = admin.task_stats(request.span, **wanted)
    dead: Counter[tuple[str, str]] = Counter()
    for group in admin.failures(**wanted):
        dead[group.queue, group.task] += group.count
    columns = [
        Column("Task", attrgetter("task"), numeric=False),
        Column("Queue", attrgetter("queue"), numeric=False),
        Column("Succeeded", attrgetter("succeeded")),
        Column("Failed attempts", attrgetter("failed")),
        Column("Dead now", lambda row: dead[row.queue, row.task]),
        *(Column(name.replace("_", " ").capitalize(), attrgetter(name)) for name in _TIMINGS),
    ]
    return render(request, "tasks", table=table(request, rows, columns), dead=dead)


def task(request: Request) -> Response:
    name, wanted = request.required("name"), request.given("queue")
    points = admin.task_history(name, request.span, **wanted)
    groups = admin.failures(task=name, messages=True, **wanted)
    measures = ("succeeded", "failed", "busy", "run_p95", "run_max", "wait_p95")
    return render(
        request,
        "task",
        wanted={"task": name, **wanted},
        charts={measure: Chart.of(points, measure) for measure in measures},
        dead=sum(group.count for group in groups),
        failures=failure_table(request, groups),
        mix_of=mix_of,
    )
