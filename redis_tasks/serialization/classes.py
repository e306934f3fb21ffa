"""Codecs for the app's own classes: enums, paths, records and pydantic models.

Their constructors can do anything, so each value is rebuilt and compared before it is sent.
"""

import dataclasses
from collections.abc import Callable
from enum import Enum
from pathlib import PurePath
from typing import Any

import msgspec

from redis_tasks.serialization.equality import strict_equal
from redis_tasks.serialization.hints import annotations_of, field_hints
from redis_tasks.serialization.tags import (
    Codec,
    Dump,
    SerializationError,
    SizeLimit,
    advice_on,
    construct,
    mismatch,
    pack,
    split_tag,
    unpack,
)


def codec_for_class(cls: Any, codec_for: Callable[[Any], Codec]) -> Codec:
    """Return the codec for a class. If the class is unsupported, the codec rejects every value."""
    label = cls.__name__
    if issubclass(cls, Enum):
        return _round_trip_checked(
            cls, lambda v, b: pack(v.value, b), lambda wire: cls(unpack(wire))
        )
    if issubclass(cls, PurePath):
        return _round_trip_checked(cls, lambda value, size_limit: pack(str(value), size_limit), cls)
    if hasattr(cls, "model_validate"):
        return _round_trip_checked(cls, _dump_model, lambda wire: cls.model_validate(unpack(wire)))
    if (names := _field_names(cls)) is not None:
        hints = field_hints(cls)
        return _record(cls, {name: codec_for(hints.get(name, Any)) for name in names})
    if getattr(cls, "_is_protocol", False):
        return codec_for(Any)

    def refuse(value: Any, size_limit: SizeLimit | None = None) -> Any:
        advice = "Pass plain values, a dataclass or a model from msgspec or pydantic"
        raise mismatch(f"a type that can be sent, which {label} isn't", value, advice)

    return Codec(label, refuse, refuse)


def _is_typed_dict(cls: Any) -> bool:
    return issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def _field_names(cls: Any) -> list[str] | None:
    """Return the fields of a dataclass, TypedDict, Struct or named tuple, or else None."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls) if field.init]
    if _is_typed_dict(cls):
        return list(annotations_of(cls))
    if issubclass(cls, msgspec.Struct):
        return list(cls.__struct_fields__)
    return list(cls._fields) if issubclass(cls, tuple) and hasattr(cls, "_fields") else None


def _round_trip_checked(cls: Any, write: Dump, read: Callable[[Any], Any]) -> Codec:
    """Return a codec whose `dump` checks that the value would be rebuilt unchanged."""
    label = cls.__name__
    accepted = dict if _is_typed_dict(cls) else cls

    def load(wire: Any) -> Any:
        return construct(label, read, wire)

    def dump(value: Any, size_limit: SizeLimit) -> Any:
        # An ORM row can be a dataclass too, so `advice_on` is asked to spot it.
        if not isinstance(value, accepted) or advice_on(value):
            raise mismatch(label, value)
        wire = construct(label, write, value, size_limit)
        if not strict_equal(value, load(wire)):
            got = type(value).__name__
            raise SerializationError(f"expected {label}, got a {got} that wouldn't arrive as it is")
        return wire

    return Codec(label, dump, load)


def _record(cls: Any, fields: dict[str, Codec]) -> Codec:
    """Return the codec for a class with named fields, which is sent as a JSON object."""
    label, required = cls.__name__, _required_keys(cls)

    def convert(given: dict[str, Any], each: Callable[[Codec, Any], Any]) -> dict[str, Any]:
        if missing := required - given.keys():
            raise SerializationError(f"expected {label}, got a dict without {min(missing)!r}")
        converted = {}
        for name, value in given.items():
            if name not in fields:
                raise SerializationError(f"expected {label}, which has no field {name!r:.40}")
            try:
                converted[name] = each(fields[name], value)
            except SerializationError as error:
                raise error.under(f".{name}") from None
        return converted

    def write(value: Any, size_limit: SizeLimit) -> Any:
        given = value if isinstance(value, dict) else {n: getattr(value, n) for n in fields}
        given = {name: field for name, field in given.items() if field is not msgspec.UNSET}
        size_limit.enter(len(given))
        try:
            return convert(given, lambda codec, field: codec.dump(field, size_limit))
        finally:
            size_limit.depth -= 1

    def read(wire: Any) -> Any:
        if type(wire) is not dict or split_tag(wire)[0]:
            raise mismatch(label, unpack(wire))
        return cls(**convert(wire, lambda codec, field: codec.load(field)))

    return _round_trip_checked(cls, write, read)


def _required_keys(cls: Any) -> set[str]:
    """Return a TypedDict's required keys. Its own list misses `NotRequired` inside strings."""
    return {
        name
        for name in getattr(cls, "__required_keys__", ())
        if "NotRequired[" not in str(annotations_of(cls)[name])
    }


def _dump_model(model: Any, size_limit: SizeLimit) -> Any:
    from pydantic_core import to_jsonable_python

    outer, size_limit.simplify = size_limit.simplify, to_jsonable_python
    try:
        # First try without the unset fields, which preserves `model_fields_set`. That reruns
        # default factories, so send every field if the rebuilt model differs.
        for sparse in (True, False):
            fields = model.model_dump(by_alias=True, round_trip=True, exclude_unset=sparse)
            wire = pack(fields, size_limit)
            if strict_equal(model, type(model).model_validate(unpack(wire))):
                break
        return wire
    finally:
        size_limit.simplify = outer
