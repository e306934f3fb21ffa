"""Builds jobs from checked calls, and hands them to the app to send."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any, Generic, TypeVar

from msgspec import Raw, Struct
from msgspec.structs import replace

from redis_tasks.app.application import App, current_app
from redis_tasks.app.propagation import Carried, capture
from redis_tasks.config.options import combine
from redis_tasks.errors import ConfigurationError, InvalidArguments
from redis_tasks.protocol import detached
from redis_tasks.protocol.commands import OutgoingJob, Route
from redis_tasks.protocol.message import (
    FORMAT_VERSION,
    NEWEST_VERSION,
    NO_CONTROL,
    NO_META,
    TENANT,
    TRACE,
    JobControl,
    JobMessage,
    Overrides,
    encode,
    random_token,
    random_tokens,
    version_for,
)
from redis_tasks.serialization import pack
from redis_tasks.tasks.handle import Job
from redis_tasks.tasks.limits import digest, limits_for
from redis_tasks.tasks.registry import registry
from redis_tasks.tasks.signature import encode_values
from redis_tasks.tasks.spec import TaskSpec
from redis_tasks.utils.clock import microseconds, now_ms

R_co = TypeVar("R_co", covariant=True)

_EPOCH = datetime.fromtimestamp(0, UTC)


class SendPlan:
    """All that can be worked out ahead for sending one task with one set of options.

    `spec` is None for a task that is sent by name and isn't imported in this process.
    """

    def __init__(self, app: App, task: str, using: dict[str, Any], spec: TaskSpec | None) -> None:
        self.app, self.settings, self.task = app, app.settings, task
        resolved = spec.resolve(self.settings) if spec else None
        declared = spec.declared if spec else {}
        self.options = options = combine(task, {**self.settings.task_defaults, **declared, **using})
        self._signature = resolved.signature if resolved else None
        self._limits = limits_for(task, options, resolved)
        overridden = using.keys() & Overrides.__struct_fields__
        overrides: dict[str, Any] = {name: using[name] or 0 for name in overridden}
        overrides |= {} if options.rerun else {"rerun": False}
        self._version = NEWEST_VERSION if options.needs_version_2 else FORMAT_VERSION
        self._overrides = Overrides(**overrides) if overrides else None
        self._meta = self._encode_meta(options.meta, "using")
        self._max_args_size = self.settings.max_payload - (len(self._meta) if options.meta else 0)
        self._before_send = app.hooks.before_send
        self.propagators = app.hooks.propagators
        self._timing: dict[str, Any] = {}  # fields of `Route`
        if wait := options.countdown or options.debounce:
            self._timing["delay"] = microseconds(wait)
        if options.debounce:
            self._timing |= {"replace": True, "keyed": bool(options.key)}
        if options.eta:
            self._timing["due"] = (options.eta - _EPOCH) // timedelta(microseconds=1)
        self._expires_at = None
        if isinstance(options.expires, datetime):
            self._expires_at = max(1, (options.expires - _EPOCH) // timedelta(milliseconds=1))
        elif options.expires:
            self._timing["expires"] = microseconds(options.expires)
        ttl = math.ceil(options.result_ttl * 1000) if options.result_ttl else None
        self._control = JobControl(options.priority, ttl)
        self.tracked = bool(ttl)
        timed = self._timing or self._expires_at
        self._needs_route = any((timed, self._before_send, self._limits, options.priority, ttl))
        self._home_queue = resolved.options.queue if resolved else options.queue
        self.idempotency_key: str | None = None
        if options.idempotency_key:
            self._take_key(options.idempotency_key)

    def with_idempotency_key(self, key: str) -> "SendPlan":
        """Return a copy that has this key. That is far quicker than making a new plan."""
        plan = object.__new__(SendPlan)
        vars(plan).update(vars(self))
        plan._take_key(key)
        return plan

    def _take_key(self, key: str) -> None:
        if self.options.queue != self._home_queue:
            raise ConfigurationError(
                f"{self.task}: its idempotency keys are kept in queue {self._home_queue!r}, "
                f"so a job with one can't be sent to {self.options.queue!r}"
            )
        self.idempotency_key, self._needs_route, self._version = key, True, NEWEST_VERSION

    @property
    def transaction(self) -> tuple[object, ...]:
        """This is equal for plans whose jobs would wait for the same commit."""
        return self.app, self.options.database, self.options.session, self.options.on_commit

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        """Check the arguments of a call against the task's signature, and encode them."""
        assert self._signature is not None
        return self._signature.encode(args, kwargs, self._max_args_size)

    def encode_named(self, args: Mapping[str, Any]) -> bytes:
        """Encode arguments that are given by name. They are checked if the task is known here."""
        if self._signature:
            return self._signature.encode_named(args, self._max_args_size)
        return encode_untyped(self.task, args, self._max_args_size)

    def prepare(self, args: bytes) -> "Call[Any]":
        """Return a call that remembers its context. Its trace will be that of the send."""
        if not self.propagators:
            return Call(self, args)
        return Call(self, args, capture(each for each in self.propagators if each.name != TRACE))

    def context(self, prepared: Carried | None = None) -> Carried | None:
        """Return what a job that is sent now carries. What its call remembers comes first."""
        if not prepared:
            return capture(self.propagators) or None
        return capture(each for each in self.propagators if each.name not in prepared) | prepared

    def send(self, args: bytes, prepared: Carried | None = None) -> Job[Any]:
        job = self.build(args, now_ms(), random_token(), prepared)
        merged = self.app.send((job,), self.options)
        return Job(merged[job.id] if merged else job.id, self.tracked)

    def build(
        self, args: bytes, now: int, token: str, prepared: Carried | None = None
    ) -> OutgoingJob:
        """Return a new job. One that needs no route takes the fastest way into Redis."""
        queue = self.options.queue
        job_id = f"{queue}.{token}"
        carried = self.context(prepared) if self.propagators else None
        if self._needs_route:
            return self.build_routed(args, now, job_id, carried)
        version = max(version_for(carried), self._version) if carried else self._version
        message = JobMessage(
            self.task, Raw(args), job_id, version, now, self._meta, self._overrides, carried
        )
        if len(args) < detached.LARGE:  # this is `routeless` without the cost of a call
            return OutgoingJob(queue, job_id, encode(message))
        return detached.routeless(queue, message, args)

    def build_routed(
        self,
        args: bytes,
        now: int,
        job_id: str,
        carried: Carried | None = None,
        after: int = 0,
        version: int = FORMAT_VERSION,
        **control_fields: Any,
    ) -> OutgoingJob:
        """Return a new job with a route. It is blocked until it has `after` inputs, if any."""
        options, control, meta = self.options, self._control, self._meta
        tenant, fields = carried.get(TENANT) if carried else None, self._timing
        if self.idempotency_key:
            key = digest(self.task, encode((self.idempotency_key, tenant)))
            fields = fields | {"idempotency": (key, math.ceil(options.idempotency_ttl * 1000))}
        if self._limits:
            control_fields = self._limits.control_fields(args, tenant) | control_fields
        if control_fields:
            control = replace(control, **control_fields)
        if self._before_send:
            added = dict(options.meta or {})
            for hook in self._before_send:
                hook(self.task, options.queue, added)
            meta = self._encode_meta(added, "before_send")
        route = Route.for_job(control, job_id, after=after, unique=control.unique, **fields)
        due = 0 if after else max(now + (route.delay or 0) // 1000, (route.due or 0) // 1000)
        message = JobMessage(
            self.task,
            Raw(args),
            job_id,
            max(version_for(carried), self._version, version),
            due,
            meta,
            self._overrides,
            carried,
            expires=self._expires_at,
            control=None if control == NO_CONTROL else control,
        )
        return OutgoingJob(options.queue, job_id, encode(message), route)

    def _encode_meta(self, meta: Mapping[str, Any] | None, source: str) -> Raw:
        limit = self.settings.max_payload
        return Raw(encode_untyped(f"{self.task}.{source}", meta, limit)) if meta else NO_META


class Call(Struct, Generic[R_co], frozen=True, eq=False, gc=False):
    """A task with arguments that have been checked and encoded, but not yet sent."""

    plan: SendPlan
    args: bytes
    carried: Carried | None = None  # the context in which the call was prepared

    def delay(self) -> Job[R_co]:
        """Send the job."""
        return self.plan.send(self.args, self.carried)

    async def adelay(self) -> Job[R_co]:
        """Send the job without blocking the event loop."""
        return await self.plan.app.framework.offload(self.delay)

    def __repr__(self) -> str:
        return f"<Call of {self.plan.task}>"


def prepare_by_name(name: str, args: Mapping[str, Any], using: dict[str, Any]) -> Call[Any]:
    """Return a call of the task with this name or alias, which needn't be imported here."""
    spec = registry.get(name)
    plan = SendPlan(current_app(), spec.name if spec else name, using, spec)
    return plan.prepare(plan.encode_named(args))


def enqueue_many(calls: Iterable[Call[R_co]]) -> list[Job[R_co]]:
    """Send the calls in order, in few round trips. If preparing one fails, none is sent."""
    calls, now = list(calls), now_ms()
    try:
        jobs = [
            call.plan.build(call.args, now, token, call.carried)
            for call, token in zip(calls, random_tokens(len(calls)), strict=True)
        ]
    except AttributeError:
        if all(isinstance(call, Call) for call in calls):
            raise  # the error comes from the app's own code, such as a middleware
        raise InvalidArguments("enqueue_many() takes calls: pass task.prepare(...).") from None
    start, merged = 0, dict[str, str]()
    for plans in _by_transaction([call.plan for call in calls]):
        merged |= plans[0].app.send(jobs[start : start + len(plans)], plans[0].options)
        start += len(plans)
    return [
        Job(merged.get(job.id, job.id) if merged else job.id, call.plan.tracked)
        for job, call in zip(jobs, calls, strict=True)
    ]


def _by_transaction(plans: list[SendPlan]) -> Iterable[list[SendPlan]]:
    """Split the plans into consecutive groups whose jobs would wait for the same commit."""
    commits = {plan: plan.transaction for plan in set(plans)}
    return (list(group) for _, group in groupby(plans, commits.get))


def encode_untyped(task: str, given: Mapping[str, Any], limit: int) -> bytes:
    return encode_values(task, given, limit, lambda _, value, size_limit: pack(value, size_limit))
