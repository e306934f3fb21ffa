"""Finds the app's schedules: those of its code and settings, and those that were added."""

from collections.abc import Mapping
from contextvars import Context
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
from msgspec import Raw, Struct

from redis_tasks.app.application import current_app
from redis_tasks.app.plugins import each_plugin
from redis_tasks.config.cron import Cron, Every, parse_zone
from redis_tasks.errors import ConfigurationError, InvalidArguments
from redis_tasks.protocol.commands import OutgoingJob, Tick
from redis_tasks.protocol.message import TENANT, encode, new_id
from redis_tasks.tasks.enqueue import Call, SendPlan, prepare_by_name
from redis_tasks.tasks.registry import all_tasks, registry
from redis_tasks.tasks.spec import TaskSpec
from redis_tasks.utils import validators
from redis_tasks.utils.clock import microseconds, now_ms

_MAX_ADDED_ARGS = 16 * 1024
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

    @property
    def queue(self) -> str:
        return self.call.plan.options.queue

    @property
    def key(self) -> str:
        """The name under which Redis keeps the last tick."""
        return f"{self.name}:{self.spec}"

    def send_now(self) -> str:
        """Send one more job, and return its id."""
        plan, job_id = self.call.plan, new_id(self.queue)
        carried = plan.context(self.call.carried)
        job = plan.build_routed(self.call.args, now_ms(), job_id, carried, schedule=self.name)
        return plan.app.send((job,), plan.options).get(job_id, job_id)

    def tick(self, last: int, now: int) -> Tick:
        """Return the command that sends one job for all the ticks that are due."""
        plan = self.call.plan

        def build(args: bytes) -> OutgoingJob:
            # The job is unique, so later ticks merge into it while it waits.
            job_id, carried = new_id(self.queue), self.call.carried
            control: dict[str, Any] = {"unique": f"schedule:{self.name}", "schedule": self.name}
            return plan.build_routed(args, now // 1000, job_id, carried, **control)

        if plan.app.hooks.before_send:  # the app's code gets the framework's scope, as a job does
            job = Context().run(plan.app.framework.worker_scope().run, build, self.call.args)
        else:
            job = build(self.call.args)
        return Tick(self.key, last, self.times.caught_up(last, now), encode(job.route), job.body)


class AddedSchedule(Struct, omit_defaults=True):
    """The stored form of a schedule from `admin.add_schedule`."""

    task: str
    queue: str  # it is for a worker that doesn't know the task
    args: Raw
    cron: str | None = None
    timezone: str | None = None
    every: float | None = None
    tenant: str | None = None

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> "AddedSchedule":
        """Check the task and the arguments of a clean entry. Only the caller's tenant is kept."""
        call, zone = _call(entry), entry.get("timezone")
        if len(call.args) > _MAX_ADDED_ARGS:
            limit = f"{_MAX_ADDED_ARGS // 1024} KB"
            raise InvalidArguments(f"a schedule's arguments may take {limit}. Pass a key instead.")
        timing = entry.get("cron"), zone and str(zone), entry.get("every")
        tenant = (call.carried or {}).get(TENANT)
        return cls(call.plan.task, call.plan.options.queue, Raw(call.args), *timing, tenant)


def added_schedule(name: str, encoded: bytes) -> Schedule:
    added = msgspec.json.decode(encoded, type=AddedSchedule)
    spec = registry.get(added.task)
    using = {} if spec else {"queue": added.queue}
    plan = SendPlan(current_app(), spec.name if spec else added.task, using, spec)
    call: Call[Any] = Call(
        plan, bytes(added.args), {TENANT: added.tenant} if added.tenant else None
    )
    zone = added.timezone and parse_zone(added.timezone)
    return Schedule(
        name, call, _times({"cron": added.cron, "every": added.every, "timezone": zone})
    )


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
