"""Turns jobs into rows and back. A row's route also names the Redis that the job is meant for."""

from collections.abc import Sequence
from itertools import chain

import msgspec
from msgspec.structs import replace

from redis_tasks.config.settings import Settings
from redis_tasks.protocol.batching import split_by_queue
from redis_tasks.protocol.commands import OutgoingJob, Route
from redis_tasks.protocol.outbox import Row
from redis_tasks.utils.clock import now_us


class Destination(msgspec.Struct, frozen=True):
    """The Redis and the `PREFIX` of a row. Both are empty in a row that release 0.1.0 wrote."""

    redis: str = ""
    prefix: str = ""

    @classmethod
    def of(cls, settings: Settings) -> "Destination":
        return cls(settings.url.name, settings.prefix)


_encode = msgspec.json.Encoder().encode
_decode_route = msgspec.json.Decoder(Route).decode
_decode_destination = msgspec.json.Decoder(Destination).decode


def to_rows(jobs: Sequence[OutgoingJob], destination: Destination, sent_at: int) -> list[Row]:
    """Return the rows of one send, in the order in which Redis must get them."""
    rows, more_fields = [], b"," + _encode(destination)[1:]
    for job in chain.from_iterable(split_by_queue(jobs)):
        route = job.route or Route(job.id)
        # A confirmation has the id of its step, whose marker would make Redis ignore it.
        route = replace(route, once=not route.confirm)
        rows.append(Row(job.id, job.queue, job.body, _encode(route)[:-1] + more_fields, sent_at))
    return rows


def to_job(row: Row, is_late: bool) -> OutgoingJob:
    """Return the row's job, with the time that it has waited taken off its delay and expiry."""
    route, waited = _decode_route(row.route), max(now_us() - row.sent_at, 0)
    if route.delay is not None:
        route = replace(route, delay=max(route.delay - waited, 0))
    if route.expires is not None:
        route = replace(route, expires=route.expires - waited)
    if route.keyed and is_late:
        route = replace(route, age=waited)
    return OutgoingJob(row.queue, row.job_id, bytes(row.body), route)


def destination_of(route: bytes) -> Destination:
    try:
        return _decode_destination(route)
    except msgspec.DecodeError:  # the relay reports the row when it tries to send it
        return Destination()
