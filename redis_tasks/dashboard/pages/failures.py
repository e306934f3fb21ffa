"""The page of dead jobs, grouped by task and error."""

from itertools import islice
from operator import attrgetter

from redis_tasks import admin
from redis_tasks.dashboard.rendering import render
from redis_tasks.dashboard.tables import Column, Table, table
from redis_tasks.dashboard.web import Request, Response
from redis_tasks.utils.masking import Mask

_MESSAGES_SHOWN = 3
_COLUMNS = [
    Column("Task and error", lambda group: f"{group.task} {group.type}", numeric=False),
    Column("Queue", attrgetter("queue"), numeric=False),
    Column("Dead", attrgetter("count")),
    Column("Latest", attrgetter("latest")),
]


def failures(request: Request) -> Response:
    wanted = request.given("queue", "task")
    groups = admin.failures(messages=True, **wanted)
    return render(
        request,
        "failures",
        wanted=wanted,
        dead=sum(group.count for group in groups),
        table=failure_table(request, groups),
        mix_of=mix_of,
        queues=admin.queues(),
    )


def failure_table(
    request: Request, groups: list[admin.FailureGroup], parameter: str = "sort"
) -> Table[admin.FailureGroup]:
    return table(request, groups, _COLUMNS, most=50, parameter=parameter)


def mix_of(group: admin.FailureGroup) -> list[tuple[str, int]]:
    """Return the group's commonest messages, masked, with their counts.

    A message may quote a secret argument, so it is masked with a job that has that message.
    """
    counts, masked = dict(group.messages[:_MESSAGES_SHOWN]), {}
    jobs = admin.jobs("dead", queue=group.queue, task=group.task, error_type=group.type)
    for job in islice(jobs, group.sampled):
        if (message := job.errors[-1].message) in counts and message not in masked:
            masked[message] = Mask(job.args, job.meta).text(message, 160)
            if len(masked) == len(counts):
                break
    return [(masked[message], count) for message, count in counts.items() if message in masked]
