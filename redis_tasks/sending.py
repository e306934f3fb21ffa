"""From a checked call to a job in Redis."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any, Generic, TypeVar

from msgspec import Raw, Struct

from redis_tasks.arguments import encode_values
from redis_tasks.broker.messages import Parcel, Route, microseconds
from redis_tasks.codec import pack
from redis_tasks.envelope import (
    FORMAT_VERSION,
    NO_META,
    Envelope,
    Overrides,
    encode,
    new_id,
    now_ms,
)
from redis_tasks.errors import InvalidArguments
from redis_tasks.integration import Integration
from redis_tasks.job import Job
from redis_tasks.options import combine

R_co = TypeVar("R_co", covariant=True)

_EPOCH = datetime.fromtimestamp(0, UTC)


class Plan:
    """How jobs of one task are sent under one app's settings: all that needn't be redone."""

    def __init__(
        self,
        integration: Integration,
        task: str,
        declared: Mapping[str, Any],
        using: dict[str, Any],
    ) -> None:
        self.integration, self.settings, self.task = integration, integration.settings, task
        self.options = options = combine(task, {**self.settings.task_defaults, **declared, **using})
        self._overrides = None
        if using.keys() & Overrides.__struct_fields__:
            given = {name: using[name] or 0 for name in using.keys() & Overrides.__struct_fields__}
            self._overrides = Overrides(**given)
        self._meta, self.room = NO_META, self.settings.max_payload
        if options.meta:
            self._meta = Raw(encode_plain(f"{task}.using", options.meta, self.room))
            self.room -= len(self._meta)
        self._route: dict[str, Any] = {}
        if options.countdown:
            self._route["delay"] = microseconds(options.countdown)
        if options.eta:
            self._route["due"] = (options.eta - _EPOCH) // timedelta(microseconds=1)
        if options.expires:
            self._route["expires"] = microseconds(options.expires)

    def parcel(self, args: bytes, now: int) -> Parcel:
        queue = self.options.queue
        job_id, route = new_id(queue), None
        if self._route:
            route = Route(job_id, **self._route)
            now = max(now + (route.delay or 0) // 1000, (route.due or 0) // 1000)
        job = Envelope(
            self.task, Raw(args), job_id, FORMAT_VERSION, now, self._meta, self._overrides
        )
        return Parcel(queue, job_id, encode(job), route)

    def send(self, args: bytes) -> Job[Any]:
        parcel = self.parcel(args, now_ms())
        self.integration.send((parcel,), self.options)
        return Job(parcel.id)


class Call(Struct, Generic[R_co], frozen=True, eq=False, gc=False):
    """A task with arguments that have been checked and encoded, not yet sent."""

    plan: Plan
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
        parcels = [call.plan.parcel(call.args, now) for call in calls]
    except AttributeError:
        raise InvalidArguments("enqueue_many() takes calls: pass task.prepare(...).") from None
    start = 0
    for plans in _by_transaction([call.plan for call in calls]):
        plans[0].integration.send(parcels[start : start + len(plans)], plans[0].options)
        start += len(plans)
    return [Job(parcel.id) for parcel in parcels]


def _by_transaction(plans: list[Plan]) -> Iterable[list[Plan]]:
    """Runs of plans that wait for the same commit."""
    commits = {p: (p.integration, p.options.database, p.options.on_commit) for p in set(plans)}
    return (list(run) for _, run in groupby(plans, commits.get))


def encode_plain(task: str, given: Mapping[str, Any], limit: int) -> bytes:
    return encode_values(task, given, limit, lambda name, value, budget: pack(value, budget))
