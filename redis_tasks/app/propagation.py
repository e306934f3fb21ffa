"""Carries the sender's context, such as its tenant or language, to the job."""

import pkgutil
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from datetime import timedelta, timezone, tzinfo
from typing import Any

from redis_tasks.errors import ConfigurationError, InvalidArguments
from redis_tasks.serialization import SerializationError, SizeLimit, pack, unpack
from redis_tasks.utils import validators

Carried = dict[str, Any]  # each value is JSON, under the name of its propagator

_MAX_VALUE = 64 * 1024


class Propagator:
    """Moves one piece of context from a sender to its jobs."""

    name: str
    blocks = False  # `restore` does I/O, so it can't run on an event loop

    def capture(self) -> Any:
        """Return the calling code's value as JSON's types, or None if it has none."""
        raise NotImplementedError

    def restore(self, value: Any) -> None:
        """Make the value the running job's. The job's context and scope discard it at the end."""
        raise NotImplementedError


class _Variable(Propagator):
    """Carries a `ContextVar`. The value goes in a list, so that None can be carried too."""

    def __init__(self, name: str, variable: ContextVar[Any]) -> None:
        self.name, self._variable = name, variable

    def capture(self) -> Any:
        if (value := self._variable.get(self)) is self:
            return None
        try:
            return [pack(value, SizeLimit(_MAX_VALUE))]
        except (SerializationError, UnicodeError, RecursionError) as error:
            raise InvalidArguments(
                f"CARRY: {self.name} can't travel with a job: {error}."
            ) from None

    def restore(self, value: Any) -> None:
        self._variable.set(unpack(value[0]))


def load_propagator(name: str, built_in: Mapping[str, Propagator]) -> Propagator:
    """Return the propagator for an entry of the `CARRY` setting."""
    if found := built_in.get(name.lower()):
        return found
    if name.lower() in ("language", "timezone"):
        raise ConfigurationError(f"CARRY: {name!r} needs Django, or a Flask app with Flask-Babel")
    if not {".", ":"} & set(name):
        expected = 'expected "language", "timezone" or the import path of a ContextVar'
        hint = validators.suggestion(name, ("language", "timezone"))
        raise ConfigurationError(f"CARRY: {expected}, got {name!r}.{hint}")
    try:
        variable = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"CARRY: can't import {name}: {error}") from error
    if not isinstance(variable, ContextVar):
        raise ConfigurationError(f"CARRY: {name} is a {type(variable).__name__}, not a ContextVar")
    return _Variable(name.replace(":", "."), variable)


def capture(propagators: Iterable[Propagator]) -> Carried:
    return {each.name: value for each in propagators if (value := each.capture()) is not None}


def restore(propagators: Iterable[Propagator], carried: Carried) -> None:
    """Restore the values that this process has propagators for. A job can't name any other."""
    for each in propagators:
        if (value := carried.get(each.name)) is not None:
            each.restore(value)


def dump_zone(zone: tzinfo) -> str | float:
    """Return a time zone's name, or its offset in seconds if it has only that."""
    name: str | None = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if name or (offset := zone.utcoffset(None)) is None:
        return name or str(zone)
    return offset.total_seconds()


def load_zone(dumped: str | float) -> str | tzinfo:
    return dumped if isinstance(dumped, str) else timezone(timedelta(seconds=dumped))
