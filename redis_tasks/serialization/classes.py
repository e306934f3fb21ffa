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


def codec_for_class(kind: Any, codec_for: Callable[[Any], Codec]) -> Codec:
    label = kind.__name__
    if issubclass(kind, Enum):
        return _proven(kind, lambda v, b: pack(v.value, b), lambda wire: kind(unpack(wire)))
    if issubclass(kind, PurePath):
        return _proven(kind, lambda value, size_limit: pack(str(value), size_limit), kind)
    if hasattr(kind, "model_validate"):
        return _proven(kind, _dump_model, lambda wire: kind.model_validate(unpack(wire)))
    if (names := _field_names(kind)) is not None:
        hints = field_hints(kind)
        return _record(kind, {name: codec_for(hints.get(name, Any)) for name in names})
    if getattr(kind, "_is_protocol", False):
        return codec_for(Any)

    def refuse(value: Any, size_limit: SizeLimit | None = None) -> Any:
        advice = "Pass plain values, a dataclass or a model from msgspec or pydantic"
        raise mismatch(f"a type that can be sent, which {label} isn't", value, advice)

    return Codec(label, refuse, refuse)


def _is_typed_dict(kind: Any) -> bool:
    return issubclass(kind, dict) and hasattr(kind, "__required_keys__")


def _field_names(kind: Any) -> list[str] | None:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if field.init]
    if _is_typed_dict(kind):
        return list(annotations_of(kind))
    if issubclass(kind, msgspec.Struct):
        return list(kind.__struct_fields__)
    return list(kind._fields) if issubclass(kind, tuple) and hasattr(kind, "_fields") else None


def _proven(kind: Any, write: Dump, read: Callable[[Any], Any]) -> Codec:
    label = kind.__name__
    accepted = dict if _is_typed_dict(kind) else kind

    def load(wire: Any) -> Any:
        return construct(label, read, wire)

    def dump(value: Any, size_limit: SizeLimit) -> Any:
        if not isinstance(value, accepted) or advice_on(value):  # a row can be a dataclass too
            raise mismatch(label, value)
        wire = construct(label, write, value, size_limit)
        if not strict_equal(value, load(wire)):
            got = type(value).__name__
            raise SerializationError(f"expected {label}, got a {got} that wouldn't arrive as it is")
        return wire

    return Codec(label, dump, load)


def _record(kind: Any, fields: dict[str, Codec]) -> Codec:
    label, required = kind.__name__, _required_keys(kind)

    def convert(given: dict[str, Any], each: Callable[[Codec, Any], Any]) -> dict[str, Any]:
        if missing := required - given.keys():
            raise SerializationError(f"expected {label}, got a dict without {min(missing)!r}")
        converted = {}
        for name, value in given.items():
            if name not in fields:
                raise SerializationError(f"expected {label}, which has no field {name!r:.40}")
            try:
                converted[name] = each(fields[name], value)
            except SerializationError as refused:
                raise refused.under(f".{name}") from None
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
        return kind(**convert(wire, lambda codec, field: codec.load(field)))

    return _proven(kind, write, read)


def _required_keys(kind: Any) -> set[str]:
    """A TypedDict's own list overlooks `NotRequired` in annotations that are strings."""
    return {
        name
        for name in getattr(kind, "__required_keys__", ())
        if "NotRequired[" not in str(annotations_of(kind)[name])
    }


def _dump_model(model: Any, size_limit: SizeLimit) -> Any:
    from pydantic_core import to_jsonable_python

    outer, size_limit.simplify = size_limit.simplify, to_jsonable_python
    try:
        # Leaving out what was never set keeps `model_fields_set`, but reruns default factories.
        for sparse in (True, False):
            fields = model.model_dump(by_alias=True, round_trip=True, exclude_unset=sparse)
            wire = pack(fields, size_limit)
            if strict_equal(model, type(model).model_validate(unpack(wire))):
                break
        return wire
    finally:
        size_limit.simplify = outer
