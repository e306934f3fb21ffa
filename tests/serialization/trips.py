"""Sends arguments as `delay()` does and reads them as a worker does, with no Redis in between."""

import dataclasses
from datetime import datetime, time

import msgspec
import pydantic
import pytest

from redis_tasks import InvalidArguments
from redis_tasks.tasks.signature import Signature

NAME = "shop.tasks.job"
LIMIT = 8 * 1024 * 1024
UNANNOTATED = object()


def taking(annotation):
    """A function that returns its one argument, `value`."""

    def job(value):
        return value

    if annotation is not UNANNOTATED:
        job.__annotations__ = {"value": annotation}
    return job


def sender(function, validate=True, limit=LIMIT):
    """Returns a function that makes the trip, and gives what `function` then returns."""
    signature = Signature(NAME, function, validate)

    def send(*args, **kwargs):
        signature.encode(args, kwargs, limit)  # a second call may take a shorter path
        encoded = signature.encode(args, kwargs, limit)
        try:
            return receive(function, encoded, validate)
        except InvalidArguments as error:
            pytest.fail(f"accepted by the sender, but not by the worker: {error}")

    return send


def receive(function, encoded, validate=True):
    signature = Signature(NAME, function, validate)
    args, kwargs = signature.decode(msgspec.Raw(encoded), b'"$' in encoded)
    return function(*args, **kwargs)


def trip(value, annotation=UNANNOTATED):
    return sender(taking(annotation))(value)


def refusal(value, annotation=UNANNOTATED):
    with pytest.raises(InvalidArguments) as caught:
        trip(value, annotation)
    return str(caught.value)


def portrait(value):
    """Equal for two values only if they are alike, and of one type, at every depth.

    Written apart from the codec's own comparison, so that it can catch that out.
    """
    if isinstance(value, dict):
        detail = [portrait(item) for item in value.items()]
    elif isinstance(value, list | tuple):
        detail = [portrait(item) for item in value]
    elif isinstance(value, set | frozenset):
        detail = sorted(repr(portrait(item)) for item in value)
    elif dataclasses.is_dataclass(value):
        detail = portrait(vars(value))
    elif isinstance(value, msgspec.Struct):
        detail = portrait(msgspec.structs.asdict(value))
    elif isinstance(value, pydantic.BaseModel):
        detail = portrait(dict(value))
    elif isinstance(value, datetime | time):
        detail = value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
    else:
        detail = hex(value) if type(value) is int else repr(value)
    return type(value), detail


def assert_arrives(value, annotation=UNANNOTATED):
    assert portrait(trip(value, annotation)) == portrait(value)
