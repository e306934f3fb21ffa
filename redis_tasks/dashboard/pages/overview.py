"""The first page, which leads with what is wrong, and the same figures as metrics."""

from collections.abc import Collection
from operator import itemgetter

from redis_tasks import admin
from redis_tasks.dashboard import health
from redis_tasks.dashboard.charts import Chart
from redis_tasks.dashboard.pages.failures import failure_table
from redis_tasks.dashboard.rendering import render
from redis_tasks.dashboard.tables import Column, table
from redis_tasks.dashboard.web import Refusal, Request, Response

_COLUMNS = [
    Column("Queue", itemgetter("name"), numeric=False),
    *(
        Column(name.capitalize(), itemgetter(name))
        for name in ("ready", "latency", "running", "scheduled", "dead", "workers")
    ),
]


def overview(request: Request) -> Response:
    status = admin.status()
    queue = _stored_name(request.get("queue"), status["queues"])
    queues = [each for each in health.queues_of(status) if queue in ("", each["name"])]
    if not queues:
        raise Refusal(404, "No such queue", f"Nothing has been sent to a queue named {queue!r}.")
    history = admin.history(request.span, queue=queue or None)
    has_dead = any(each["dead"] for each in queues)
    groups = admin.failures(queue=queue or None) if has_dead else []
    return render(
        request,
        "overview",
        queue=queue,
        queues=queues,
        table=table(request, queues, _COLUMNS, most=50),
        workers=[w for w in health.workers_of(status) if queue in ("", *w["queues"])],
        lost=[
            worker
            for worker in status["departed"]
            if worker["fate"] != "stopped" and queue in ("", *worker["queues"])
        ],
        outboxes=[finding for finding in admin.outboxes() if finding.level != "ok"],
        succeeded=Chart.of(history, "succeeded"),
        failed=Chart.of(history, "failed"),
        failures=failure_table(request, groups[:3], parameter="sort-failures"),
    )


def metrics(request: Request) -> Response:
    kind = "text/plain; version=0.0.4; charset=utf-8"
    return Response(admin.metrics().encode(), extra_headers={"Content-Type": kind})


def _stored_name(queue: str, names: Collection[str]) -> str:
    """Return the queue's name as Redis has it, whichever letter case was typed."""
    matches = (name for name in names if name.lower() == queue.lower())
    return queue if queue in names else next(matches, queue)
