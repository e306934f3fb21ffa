"""Sends and reads what `Job.notify` gives to `wait_for`."""

from typing import Any

from msgspec import Raw

from redis_tasks.app.application import current_app
from redis_tasks.config.options import Options
from redis_tasks.errors import InvalidArguments
from redis_tasks.protocol.commands import OutgoingJob, Route
from redis_tasks.protocol.message import (
    NEWEST_VERSION,
    NOTIFICATION,
    JobMessage,
    decode,
    encode,
    new_id,
    queue_of,
)
from redis_tasks.tasks import results
from redis_tasks.utils import validators

_MAX_NAME = 4000  # a name may hold a path or a URL


def checked_name(caller: str, name: str) -> str:
    """Return the clean name of a step or a wait."""
    try:
        return validators.label(name, _MAX_NAME)
    except ValueError as error:
        raise InvalidArguments(f"{caller}(): the first argument is its name: {error}.") from None


def send_notification(job_id: str, name: str, value: Any) -> None:
    """Send it as a job is sent, so that it follows transactions and outlasts an outage."""
    app, queue, name = current_app(), queue_of(job_id), checked_name("notify", name)
    written = results.write_result(value, app.settings.max_payload, "notify(): the value")
    message = JobMessage(NOTIFICATION, Raw(written), new_id(queue), NEWEST_VERSION)
    note = OutgoingJob(
        queue, message.id, encode(message), Route(message.id, notifies=(job_id, name))
    )
    app.send([note], Options(on_commit=app.settings.task_defaults.get("on_commit")))


def read_notification(body: bytes) -> Any:
    return results.read_result(bytes(decode(body).args))
