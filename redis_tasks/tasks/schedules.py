"""Sends recurring jobs. Every worker keeps time, and Redis lets one send each tick's job."""

from collections.abc import Mapping
from contextvars import Context
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Protocol

from redis_tasks.app.application import current_app
from redis_tasks.app.plugins import each_plugin
from redis_tasks.config.cron import Cron, Every, parse_zone
from redis_tasks.errors import ConfigurationError, InvalidArguments
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.message import encode, new_id
from redis_tasks.tasks.enqueue import Call, SendPlan, prepare_by_name
from redis_tasks.tasks.registry import all_tasks, registry
from redis_tasks.tasks.spec import TaskSpec
from redis_tasks.utils import validators
from redis_tasks.utils.clock import microseconds

_TICK_TTL_MS = 400 * 86_400_000  # how long Redis keeps the last tick of an unused schedule
_READ_ONLY = 0
_TIMING = ("cron", "every", "timezone")


class Times(Protocol):
    """When a schedule ticks. `Cron` and `Every` in config/cron.py explain the methods."""

    def after(self, last: int) -> int: ...

    def caught_up(self, last: int, now: int) -> int: ...


@dataclass(frozen=True, slots=True)
class Schedule:
    """A call, and the times at which to send it."""

    name: str
    call: Call[Any]
    times: Times
    for_task: str = ""  # the task that the call's job sends, if it only does that

    @property
    def task(self) -> str:
        return self.for_task or self.call.plan.task

    @property
    def spec(self) -> str:
        return str(self.times)

    def next_tick(self) -> datetime:
        """Return the next tick, changing nothing. A schedule that is new counts from now."""
        return datetime.fromtimestamp(self.times.after(self._tick(_READ_ONLY)[1]) / 1e6, UTC)

    def advance(self) -> float:
        """Send one job if any tick is due, and return the seconds until the next tick."""
        now, last = self._tick(_TICK_TTL_MS)
        if self.times.after(last) <= now:
            plan, job = self.call.plan, self._job(now)
            firing = last, self.times.caught_up(last, now), encode(job.route), job.body
            now, last = self._tick(_TICK_TTL_MS, *firing)
            plan.app.broker.register_queue(plan.options.queue)
        return (self.times.after(last) - now) / 1e6

    def _job(self, now: int) -> OutgoingJob:
        plan = self.call.plan

        def build(args: bytes) -> OutgoingJob:
            # The job is unique, so later ticks merge into it while it waits.
            job_id, unique = new_id(plan.options.queue), f"schedule:{self.name}"
            return plan.build_routed(args, now // 1000, job_id, unique=unique)

        if not plan.app.hooks.before_send:
            return build(self.call.args)
        # The hooks are the app's code, so they get the framework's scope, as a job does.
        return Context().run(plan.app.framework.worker_scope().run, build, self.call.args)

    def _tick(self, ttl_ms: int, *firing: int | bytes) -> tuple[int, int]:
        store = self.call.plan.app.broker.store(self.call.plan.options.queue)
        return store.tick(f"{self.name}:{self.spec}", ttl_ms, *firing)


def all_schedules() -> list[Schedule]:
    """Return the schedules of the imported tasks and of the `SCHEDULE` setting."""
    found = {}
    for task in all_tasks():
        options = task.options
        if options.cron or options.every:
            timing = {name: getattr(options, name) for name in _TIMING}
            found[task.name] = Schedule(task.name, _without_arguments(task.spec), _times(timing))
    for name, entry in current_app().settings.schedule.items():
        try:
            if name in found:
                raise ConfigurationError("a task with a schedule of its own has this name")
            found[name] = Schedule(name, _call(entry), _times(entry))
        except (ConfigurationError, InvalidArguments) as error:
            raise ConfigurationError(f"SCHEDULE: {name}: {error}") from None
    for schedule in (each for plugin in each_plugin() for each in plugin.schedules()):
        if found.setdefault(schedule.name, schedule) is not schedule:
            raise ConfigurationError(f"two schedules are named {schedule.name!r}")
    return list(found.values())


def _without_arguments(spec: TaskSpec) -> Call[Any]:
    plan = SendPlan(current_app(), spec.name, {}, spec)
    return Call(plan, plan.encode((), {}))


def _call(entry: Mapping[str, Any]) -> Call[Any]:
    options = {name: value for name, value in entry.items() if name not in _TIMING}
    task, args = options.pop("task"), options.pop("args", {})
    if task not in registry and "queue" not in options:
        hint = validators.suggestion(task, registry) or ' If another app runs it, give its "queue".'
        raise ConfigurationError(f"no task is named {task!r}.{hint}")
    return prepare_by_name(task, args, options)


def _times(timing: Mapping[str, Any]) -> Cron | Every:
    if timing.get("every"):
        return Every(microseconds(timing["every"]))
    zone = timing.get("timezone") or parse_zone(current_app().framework.timezone())
    return Cron(timing["cron"], zone)
