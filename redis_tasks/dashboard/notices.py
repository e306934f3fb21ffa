"""The sentence that reports a change, on the page that the change leads to.

A notice travels in the URL, which anyone can write. Its words are therefore fixed, and it names a
queue or a schedule only if one has that name.
"""

from typing import NamedTuple

from redis_tasks import admin
from redis_tasks.dashboard import lookups
from redis_tasks.dashboard.formats import counted
from redis_tasks.dashboard.web import Request

_NOT_DEAD = "Someone else may have been quicker to retry or delete."
# These say why a job wasn't cancelled, by the state in which it was found.
_NOT_CANCELLED = {
    "succeeded": "the job had already succeeded",
    "failed": "the job had already failed",
    "dead": "the job was already dead",
    "deleted": "the job had been deleted",
    "cancelled": "the job had already been cancelled",
    "running": "the job had already been told to stop, or is about to end",
    "unknown": "no job with that id waits or runs",
}


class Notice(NamedTuple):
    text: str
    tone: str = "good"


def read(request: Request) -> Notice | None:
    """Return the notice that the request's `done`, `count` and `about` describe."""
    done, about, digits = request.get("done"), request.get("about"), request.get("count")[:12]
    count = int(digits) if digits.isdecimal() else 0
    jobs = counted(count, "job")
    match done:
        case "retry" | "delete":
            verb = "Retried" if done == "retry" else "Deleted"
            text = f"{verb} {jobs}." if count else f"Nothing was {verb.lower()}. {_NOT_DEAD}"
        case "cancel":
            reason = _NOT_CANCELLED.get(about, "the job was changing state. Try again")
            text = "Cancelled the job." if count else f"Nothing was cancelled: {reason}."
        case "purge":
            text = f"Cancelled {jobs} that waited in {_queue(about)}."
        case "pause":
            text = f"Paused {_queue(about)}. Running jobs will finish, and no more will start."
        case "resume":
            text = f"Resumed {_queue(about)}."
        case "run":
            text = f"Sent this job for {_schedule(about)}."
        case "add-schedule":
            text = f"Saved {_schedule(about)}."
        case "pause-schedule":
            text = f"Paused {_schedule(about)}. Jobs that it has sent still run."
        case "resume-schedule":
            text = f"Resumed {_schedule(about)}. The ticks that it missed aren't made up."
        case "remove-schedule":
            text = "Removed the schedule." if count else "The schedule had already been removed."
        case "nothing":
            text = "Nothing was changed. If you had to sign in first, press the button again."
        case _:
            return None
    return Notice(text, "good" if count else "warn")


def _queue(name: str) -> str:
    return f"queue {name}" if name in admin.queues() else "the queue"


def _schedule(name: str) -> str:
    return f"schedule {name}" if name and lookups.schedule(name) else "the schedule"
