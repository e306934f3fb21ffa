"""Runs `beat_schedule` in the workers.

Each tick is a small job that calls the task's `apply_async`, as beat would. So the app's code runs
once for each tick, and never in a supervisor.
"""

import re
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from celery.beat import ScheduleEntry, Scheduler
from celery.schedules import crontab, schedule

from redis_tasks.app.application import current_app
from redis_tasks.celery.specs import usual_queue
from redis_tasks.config.cron import Every
from redis_tasks.errors import ConfigurationError
from redis_tasks.execution.current import current_job
from redis_tasks.tasks.enqueue import Call, SendPlan
from redis_tasks.tasks.schedules import Schedule, Times
from redis_tasks.tasks.spec import TaskSpec
from redis_tasks.utils.clock import microseconds, now_us
from redis_tasks.utils.log import log

TICK_TASK = "redis_tasks.celery.beat"

_DEFAULT_SCHEDULER = ("celery.beat:PersistentScheduler", "celery.beat.PersistentScheduler")


class _CeleryTimes:
    """The ticks of one of Celery's schedules, as its own code computes them."""

    def __init__(self, times: Any) -> None:
        self._times = times

    def __str__(self) -> str:
        times = self._times
        if not isinstance(times, crontab):  # an address in a `repr` would differ in each process
            return re.sub(" at 0x[0-9a-f]+", "", repr(times))
        fields = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
        written = (getattr(times, f"_orig_{field}") for field in fields)
        parts = (
            each if isinstance(each, str | int) else ",".join(map(str, sorted(each)))
            for each in written
        )
        return f"crontab {' '.join(map(str, parts))} ({times.tz})"

    def after(self, last: int) -> int:
        times = self._times
        last_run = datetime.fromtimestamp(last / 1e6, UTC).astimezone(times.tz)
        if type(times).is_due.__module__ == crontab.__module__:
            wait = times.remaining_estimate(last_run).total_seconds()
        else:  # the app's own class says only whether it is due now
            is_due, wait = times.is_due(last_run)
            if is_due:
                return last
        return now_us() + microseconds(wait)  # reading the clock last makes this never early

    def caught_up(self, last: int, now: int) -> int:
        return max(now, now_us())


def other_scheduler(app: Any) -> str | None:
    """Return the name of the scheduler that keeps the app's schedules, if it isn't the default."""
    if (scheduler := app.conf.beat_scheduler) not in _DEFAULT_SCHEDULER:
        return str(scheduler)
    django = sys.modules.get("django.apps")
    if django and django.apps.ready and django.apps.is_installed("django_celery_beat"):
        return "django-celery-beat"  # its scheduler is often named only on beat's command line
    return None


def entries(app: Any) -> dict[str, Any]:
    """Return the schedules that the workers run, with Celery's own clean-up of old results."""
    if other_scheduler(app):
        return {}
    found = dict(app.conf.beat_schedule or {})
    if app.conf.result_backend and app.conf.result_expires and not app.backend.supports_autoexpire:
        clean_up = {"task": "celery.backend_cleanup", "schedule": crontab(0, 4)}
        found.setdefault("celery.backend_cleanup", clean_up | {"options": {"expires": 12 * 3600}})
    return found


def schedules(app: Any, tick_spec: TaskSpec) -> Iterator[Schedule]:
    for name, written in entries(app).items():
        entry = _entry(app, name, written)
        queue = usual_queue(app, entry.task, entry.options)
        plan = SendPlan(current_app(), TICK_TASK, {"queue": queue}, tick_spec)
        call: Call[Any] = Call(plan, plan.encode_named({"schedule": name}))
        yield Schedule(name, call, _times(entry.schedule), entry.task)


def send_tick(app: Any) -> None:
    """Send the task of the schedule that the current job names."""
    name = current_job().args["schedule"]
    if not (written := entries(app).get(name)):
        return log.warning("the schedule %r has been removed since its tick", name)
    scheduler = Scheduler(app, lazy=True)
    scheduler.apply_async(_entry(app, name, written), advance=False)


def take_over(service: Any) -> None:
    """Let a `celery beat` process do without its broker, and skip what the workers run."""
    scheduler, ours = service.scheduler, entries(service.app)
    vars(scheduler)["producer"] = None
    apply_entry = scheduler.apply_entry

    def apply_unless_ours(entry: Any, producer: Any = None) -> None:
        if entry.name not in ours:
            apply_entry(entry, producer=producer)

    scheduler.apply_entry = apply_unless_ours
    if ours:
        log.warning(
            "the workers run beat_schedule, so this process skips its %d entries", len(ours)
        )


def _entry(app: Any, name: str, written: Any) -> Any:
    try:
        entry = ScheduleEntry(**{**written, "name": name, "app": app})
        if not (entry.task and entry.schedule):
            raise TypeError('expected "task" and "schedule"')
    except (TypeError, AttributeError) as error:
        raise ConfigurationError(f"beat_schedule: {name}: {error}") from None
    return entry


def _times(times: Any) -> Times:
    if type(times) is schedule and not times.relative:
        return Every(microseconds(max(times.seconds, 0.01)))
    return _CeleryTimes(times)
