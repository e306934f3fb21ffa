"""Changes what will run: cancels jobs, pauses queues and runs schedules."""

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
    """A schedule, and when it next sends a job."""

    name: str
    task: str
    queue: str
    spec: str
    next_tick: datetime  # in the past, if the workers have stopped


def cancel(id: str) -> bool:
    """Cancel a job in any state. Return False if the job is known to have ended."""
    try:
        return get_job(locate(id, None)[0]).cancel()
    except NotTracked:
        if found := job(id):  # a sender in another language chose this id
            return inspector_for(found.queue).cancel(found.id)
        raise


def pause(queue: str) -> None:
    """Stop workers from starting the queue's jobs. The queue still accepts new jobs."""
    inspector_for(queue).set_paused(True)


def resume(queue: str) -> None:
    """Let workers start the queue's jobs again."""
    inspector_for(queue).set_paused(False)


def schedules() -> list[ScheduleInfo]:
    """Return the app's schedules, sorted by name."""
    return [
        ScheduleInfo(name, entry.task, entry.call.plan.options.queue, entry.spec, entry.next_tick())
        for name, entry in sorted(_by_name().items())
    ]


def run_schedule(name: str) -> str:
    """Send the schedule's job now, and return its id. The next tick doesn't move."""
    by_name = _by_name()
    if not (schedule := by_name.get(name) or by_name.get(name.strip())):
        hint = validators.suggestion(name, by_name)
        raise ConfigurationError(f"no schedule is named {validators.shown(name)}.{hint}")
    return schedule.call.delay().id


def _by_name() -> dict[str, Schedule]:
    current_app().import_tasks()  # a web process has imported only the tasks that it sends
    return {schedule.name: schedule for schedule in all_schedules()}
