"""Lists, runs and edits schedules. Workers notice an edit within 5 seconds."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from redis_tasks.admin.filters import moment
from redis_tasks.app.application import current_app
from redis_tasks.broker.queue_client import gather
from redis_tasks.config.options import Duration, Named, read_schedule_entry
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol import history
from redis_tasks.protocol.message import encode
from redis_tasks.tasks import scheduler
from redis_tasks.tasks.decorator import Task
from redis_tasks.tasks.registry import registry
from redis_tasks.tasks.schedules import AddedSchedule, Schedule, added_schedule, all_schedules
from redis_tasks.utils import validators


@dataclass(frozen=True, slots=True)
class LastRun:
    """How the latest of a schedule's jobs has ended."""

    job_id: str
    time: datetime
    state: str
    error: str


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """A schedule, and when it next sends a job."""

    name: str
    task: str
    queue: str
    spec: str
    next_tick: datetime  # in the past, if the workers have stopped or the schedule is paused
    paused: bool = False
    added: bool = False  # it comes from `add_schedule`, and not from the code
    last_run: LastRun | None = None


def schedules(search: str | None = None, limit: int | None = None) -> list[ScheduleInfo]:
    """Return the app's schedules, sorted by name. `search` is a part of the name, in any case."""
    declared, edits = _declared(), current_app().broker.schedules.load()
    part = (search or "").strip().lower()
    names = sorted(name for name in {*declared, *edits.added} if part in name.lower())[:limit]
    found = [declared.get(name) or added_schedule(name, edits.added[name]) for name in names]
    ticks, inspector = scheduler.next_ticks(found), current_app().broker.inspector
    queues = [inspector(each.queue) for each in found]
    runs = gather([(q, (b"GET", q.keys(f"ran:{n}"))) for q, n in zip(queues, names, strict=True)])
    return [
        ScheduleInfo(
            it.name,
            it.task,
            it.queue,
            it.spec,
            ticks[it.name],
            it.name in edits.paused,
            it.name not in declared,
            _last_run(run) if run else None,
        )
        for it, run in zip(found, runs, strict=True)
    ]


def run_schedule(name: str) -> str:
    """Send the schedule's job now, and return its id. The next tick doesn't move."""
    return _find(name).send_now()


def add_schedule(
    name: str,
    task: Named | str,
    cron: str | None = None,
    every: Duration | None = None,
    args: Mapping[str, Any] | None = None,
    timezone: str | ZoneInfo | None = None,
) -> None:
    """Add or replace a schedule. It keeps its place in time unless its timing changes."""
    name, broker = _clean(name), current_app().broker
    _refuse_declared(name, "replaced")
    timing = {"cron": cron, "every": every, "timezone": timezone}
    try:
        given = {"task": getattr(task, "name", task), "args": {} if args is None else args}
        if bool(cron) == bool(every):
            raise ValueError('expected either "cron" or "every"')
        if isinstance(task, Task) and task.has_options:
            raise ValueError("a schedule can't keep the options of using(). Give them to @task")
        entry = read_schedule_entry(given | timing)
        if entry["task"] not in registry:
            hint = validators.suggestion(entry["task"], registry)
            raise ValueError(f"no task is named {entry['task']!r}.{hint}")
    except ValueError as error:
        raise ConfigurationError(f"add_schedule({validators.shown(name)}): {error}") from None
    schedule = added_schedule(name, stored := encode(AddedSchedule.of(entry)))
    before = (found := broker.schedules.get(name)[0]) and added_schedule(name, found)
    if not before or (before.queue, before.key) != (schedule.queue, schedule.key):
        scheduler.restart(schedule)
    broker.schedules.add(name, stored)


def remove_schedule(name: str) -> bool:
    """Remove a schedule that was added. Return False if there was none."""
    name, broker = _clean(name), current_app().broker
    if not (stored := broker.schedules.get(name)[0]):
        _refuse_declared(name, "removed")
    broker.schedules.remove(name)
    if stored:
        schedule = added_schedule(name, stored)
        broker.store(schedule.queue).forget_tick(schedule.key)
        broker.store(schedule.queue).forget_last_run(name)
    return bool(stored)


def pause_schedule(name: str) -> None:
    """Stop the schedule from sending jobs. Those that it has sent still run."""
    current_app().broker.schedules.set_paused(_find(name).name, True)


def resume_schedule(name: str) -> None:
    """Let the schedule send jobs again. The ticks that it has missed aren't made up."""
    schedule, store = _find(name), current_app().broker.schedules
    if store.get(schedule.name)[1]:
        scheduler.restart(schedule)
        store.set_paused(schedule.name, False)


def _last_run(stored: bytes) -> LastRun:
    run = msgspec.json.decode(stored, type=history.LastRun)
    return LastRun(run.job_id, moment(run.at * 1000), run.state, run.error)


def _clean(name: str) -> str:
    try:
        return validators.label(name)
    except ValueError as error:
        raise ConfigurationError(f"a schedule's name: {error}") from None


def _find(name: str) -> Schedule:
    declared, store = _declared(), current_app().broker.schedules
    if schedule := declared.get(name) or declared.get(name := _clean(name)):
        return schedule
    if stored := store.get(name)[0]:
        return added_schedule(name, stored)
    hint = validators.suggestion(name, declared)
    raise ConfigurationError(f"no schedule is named {validators.shown(name)}.{hint}")


def _refuse_declared(name: str, action: str) -> None:
    if name in _declared():
        raise ConfigurationError(
            f"schedule {name!r} is in the code, so it can be paused but not {action}"
        )


def _declared() -> dict[str, Schedule]:
    current_app().import_tasks()  # a web process has imported only the tasks that it sends
    return {schedule.name: schedule for schedule in all_schedules()}
