"""Changing what will run: cancelling, pausing, and schedules."""

from dataclasses import dataclass
from datetime import datetime

from redis_tasks.admin.listing import job, locate
from redis_tasks.admin.overview import inspector_for
from redis_tasks.app.application import current_app
from redis_tasks.errors import ConfigurationError, NotTracked
from redis_tasks.tasks.handle import get_job
from redis_tasks.tasks.schedules import Schedule, all_schedules
from redis_tasks.utils import validators


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    name: str
    task: str
    queue: str
    spec: str
    next_tick: datetime  # in the past, if the workers have stopped


def cancel(id: str) -> bool:
    """Cancel a job in any state. False if it is known to have ended."""
    try:
        return get_job(locate(id, None)[0]).cancel()
    except NotTracked:
        if found := job(id):  # its id is another language's
            return inspector_for(found.queue).cancel(found.id)
        raise


def pause(queue: str) -> None:
    """Workers start no more of the queue's jobs. It still takes new ones."""
    inspector_for(queue).set_paused(True)


def resume(queue: str) -> None:
    inspector_for(queue).set_paused(False)


def schedules() -> list[ScheduleInfo]:
    """The app's schedules, by name."""
    return [
        ScheduleInfo(name, found.task, found.call.plan.options.queue, found.spec, found.next_tick())
        for name, found in sorted(_by_name().items())
    ]


def run_schedule(name: str) -> str:
    """Send the schedule's job now, and return its id. The next tick doesn't move."""
    known = _by_name()
    if not (schedule := known.get(name) or known.get(name.strip())):
        hint = validators.suggestion(name, known)
        raise ConfigurationError(f"no schedule is named {validators.shown(name)}.{hint}")
    return schedule.call.delay().id


def _by_name() -> dict[str, Schedule]:
    current_app().import_tasks()  # a web process has only those that it sends
    return {schedule.name: schedule for schedule in all_schedules()}
