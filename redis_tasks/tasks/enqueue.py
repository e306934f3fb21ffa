"""From a checked call to a job in Redis."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import Raw, Struct
from msgspec.structs import replace

from redis_tasks.app.application import Integration
from redis_tasks.config.options import combine
from redis_tasks.errors import InvalidArguments
from redis_tasks.protocol.commands import OutgoingJob, Route, microseconds
from redis_tasks.protocol.message import (
    FORMAT_VERSION,
    NO_CONTROL,
    NO_META,
    JobControl,
    JobMessage,
    Overrides,
    encode,
    now_ms,
    random_token,
    random_tokens,
)
from redis_tasks.serialization import pack
from redis_tasks.tasks.handle import Job
from redis_tasks.tasks.limits import limits_for
from redis_tasks.tasks.signature import encode_values

if TYPE_CHECKING:
    from redis_tasks.tasks.decorator import Task

R_co = TypeVar("R_co", covariant=True)

_EPOCH = datetime.fromtimestamp(0, UTC)


class SendPlan:
    """How jobs of one task are sent under one app's settings: all that needn't be redone."""

    def __init__(
        self,
        integration: Integration,
        task: str,
        using: dict[str, Any],
        known: "Task[..., Any, Any] | None" = None,
    ) -> None:
        self.integration, self.settings, self.task = integration, integration.settings, task
        usual = {**self.settings.task_defaults, **(known.declared if known else {})}
        self.options = options = combine(task, usual | using)
        self.limits = limits_for(task, options, usual.get("queue", "default"), known)
        self._overrides = None
        if using.keys() & Overrides.__struct_fields__:
            given = {name: using[name] or 0 for name in using.keys() & Overrides.__struct_fields__}
            self._overrides = Overrides(**given)
        self._meta = self._encode_meta(options.meta, "using")
        self.room = self.settings.max_payload - (len(self._meta) if options.meta else 0)
        self._hooks = integration.hooks["before_send"]
        self._timing: dict[str, Any] = {}
        if wait := options.countdown or options.debounce:
            self._timing["delay"] = microseconds(wait)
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
        self._plain = not (timed or self._hooks or self.limits or options.priority or ttl)

    def parcel(self, args: bytes, now: int, token: str) -> OutgoingJob:
        queue = self.options.queue
        job_id = f"{queue}.{token}"
        if not self._plain:
            return self.routed(args, now, job_id)
        job = JobMessage(
            self.task, Raw(args), job_id, FORMAT_VERSION, now, self._meta, self._overrides
        )
        return OutgoingJob(queue, job_id, encode(job))

    def routed(
        self, args: bytes, now: int, job_id: str, after: int = 0, **more: Any
    ) -> OutgoingJob:
        """A job that first waits for `after` inputs, with `more` in its `JobControl`."""
        options, control, meta = self.options, self._control, self._meta
        if self.limits:
            more = self.limits.scope(args) | more
        if more:
            control = replace(control, **more)
        if self._hooks:
            added = dict(options.meta or {})
            for hook in self._hooks:
                hook(self.task, options.queue, added)
            meta = self._encode_meta(added, "before_send")
        route = Route.under(control, job_id, after=after, unique=control.unique, **self._timing)
        route.replace = bool(options.debounce)
        due = 0 if after else max(now + (route.delay or 0) // 1000, (route.due or 0) // 1000)
        job = JobMessage(
            self.task,
            Raw(args),
            job_id,
            FORMAT_VERSION,
            due,
            meta,
            self._overrides,
            expires=self._expires_at,
            control=None if control == NO_CONTROL else control,
        )
        return OutgoingJob(options.queue, job_id, encode(job), route)

    def _encode_meta(self, meta: Mapping[str, Any] | None, source: str) -> Raw:
        limit = self.settings.max_payload
        return Raw(encode_plain(f"{self.task}.{source}", meta, limit)) if meta else NO_META

    def send(self, args: bytes) -> Job[Any]:
        parcel = self.parcel(args, now_ms(), random_token())
        self.integration.send((parcel,), self.options)
        return Job(parcel.id, self.tracked)


class Call(Struct, Generic[R_co], frozen=True, eq=False, gc=False):
    """A task with arguments that have been checked and encoded, not yet sent."""

    plan: SendPlan
    args: bytes

    def delay(self) -> Job[R_co]:
        return self.plan.send(self.args)

    async def adelay(self) -> Job[R_co]:
        return await self.plan.integration.offload(self.delay)

    def __repr__(self) -> str:
        return f"<Call of {self.plan.task}>"


def enqueue_many(calls: Iterable[Call[R_co]]) -> list[Job[R_co]]:
    """Send the calls in order, in few round trips. If preparing one fails, none is sent."""
    calls, now = list(calls), now_ms()
    try:
        parcels = [
            call.plan.parcel(call.args, now, token)
            for call, token in zip(calls, random_tokens(len(calls)), strict=True)
        ]
    except AttributeError:
        if all(isinstance(call, Call) for call in calls):
            raise  # it comes from the app's own code, such as a middleware
        raise InvalidArguments("enqueue_many() takes calls: pass task.prepare(...).") from None
    start = 0
    for plans in _by_transaction([call.plan for call in calls]):
        plans[0].integration.send(parcels[start : start + len(plans)], plans[0].options)
        start += len(plans)
    return [Job(p.id, call.plan.tracked) for p, call in zip(parcels, calls, strict=True)]


def _by_transaction(plans: list[SendPlan]) -> Iterable[list[SendPlan]]:
    """Runs of plans that wait for the same commit."""
    commits = {p: (p.integration, p.options.database, p.options.on_commit) for p in set(plans)}
    return (list(run) for _, run in groupby(plans, commits.get))


def encode_plain(task: str, given: Mapping[str, Any], limit: int) -> bytes:
    return encode_values(
        task, given, limit, lambda name, value, size_limit: pack(value, size_limit)
    )
