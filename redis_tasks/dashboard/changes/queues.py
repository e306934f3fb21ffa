"""Pauses or resumes a queue. Doing either twice does no harm."""

from collections.abc import Callable

from redis_tasks import admin
from redis_tasks.dashboard.changes.common import done, record
from redis_tasks.dashboard.web import Request, Response


def switch(change: Callable[[str], None], request: Request) -> Response:
    queue = admin.queue_named(request.required("queue"))
    change(queue)
    record(request, queue, 1)
    return done(request, about=queue)
