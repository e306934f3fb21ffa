"""Codecs for the app's own classes: enums, paths, records and pydantic models.

Their constructors can do anything, so each value is rebuilt and compared before it is sent. The
exception is a dataclass that is known only to store its fields.
"""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import MemberDescriptorType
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
            cls, [lambda v, b: pack(v.value, b)], lambda wire: cls(unpack(wire))
        )
    if issubclass(cls, PurePath):
        return _round_trip_checked(cls, [lambda value, limit: pack(str(value), limit)], cls)
    if hasattr(cls, "model_validate"):
        # Leaving out the unset fields preserves `model_fields_set`. But that reruns default
        # factories, so every field is sent if the rebuilt model differs.
        writes = [partial(_dump_model, exclude_unset=sparse) for sparse in (True, False)]
        return _round_trip_checked(cls, writes, lambda wire: cls.model_validate(unpack(wire)))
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


def _only_stores(cls: Any, names: list[str]) -> bool:
    """Return whether the class is a dataclass that runs none of the app's code to hold values."""
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    # This is the name under which `dataclasses` compiles the methods that it writes.
    if not (code and code.co_qualname == "__create_fn__.<locals>.__init__"):
        return False
    if not dataclasses.is_dataclass(cls) or type(cls) is not type or hasattr(cls, "__post_init__"):
        return False
    # A frozen dataclass has a `__setattr__`, but its constructor bypasses that.
    is_frozen = vars(cls)["__dataclass_params__"].frozen
    hooks = "__new__", "__getattribute__", *["__setattr__"] * (not is_frozen)
    attributes = (type(inspect.getattr_static(cls, name, None)) for name in names)
    return (
        all(getattr(cls, hook) is getattr(object, hook) for hook in hooks)
        and all(kind is MemberDescriptorType or not hasattr(kind, "__set__") for kind in attributes)
        # The counts differ if there is an `InitVar`, or a field with `init=False`.
        and len(names) == len(dataclasses.fields(cls)) == len(inspect.signature(cls).parameters)
    )


def _round_trip_checked(
    cls: Any,
    writes: Sequence[Dump],
    read: Callable[[Any], Any],
    is_certain: Callable[[Any, Any], bool] | None = None,
) -> Codec:
    """Return a codec that uses the first of `writes` from which the value is rebuilt unchanged.

    That check is skipped if `is_certain` accepts the value and what was written for it.
    """
    label = cls.__name__
    accepted = dict if _is_typed_dict(cls) else cls

    def load(wire: Any) -> Any:
        return construct(label, read, wire)

    def dump(value: Any, size_limit: SizeLimit) -> Any:
        # An ORM row can be a dataclass too, so `advice_on` is asked to spot it.
        if not isinstance(value, accepted) or advice_on(value):
            raise mismatch(label, value)
        for write in writes:
            wire = construct(label, write, value, size_limit)
            if (is_certain and is_certain(value, wire)) or strict_equal(value, load(wire)):
                return wire
        got = type(value).__name__
        raise SerializationError(f"expected {label}, got a {got} that wouldn't arrive as it is")

    return Codec(label, dump, load)


def _record(cls: Any, fields: dict[str, Codec]) -> Codec:
    """Return the codec for a class with named fields, which is sent as a JSON object."""
    label, required = cls.__name__, _required_keys(cls)
    dumps = {name: codec.dump for name, codec in fields.items()}
    loads = {name: codec.load for name, codec in fields.items()}

    def convert(given: dict[str, Any], by_name: dict[str, Any], *extra: Any) -> dict[str, Any]:
        if required and (missing := required - given.keys()):
            raise SerializationError(f"expected {label}, got a dict without {min(missing)!r}")
        converted = {}
        for name, value in given.items():
            if name not in fields:
                raise SerializationError(f"expected {label}, which has no field {name!r:.40}")
            try:
                converted[name] = by_name[name](value, *extra)
            except SerializationError as error:
                raise error.under(f".{name}") from None
        return converted

    def write(value: Any, size_limit: SizeLimit) -> Any:
        given = value if isinstance(value, dict) else {n: getattr(value, n) for n in fields}
        given = {name: field for name, field in given.items() if field is not msgspec.UNSET}
        size_limit.enter(len(given))
        try:
            return convert(given, dumps, size_limit)
        finally:
            size_limit.depth -= 1

    def read(wire: Any) -> Any:
        if type(wire) is not dict or split_tag(wire)[0]:
            raise mismatch(label, unpack(wire))
        return cls(**convert(wire, loads))

    def is_certain(value: Any, wire: Any) -> bool:
        # Each field's codec has vouched for its value, unless the field was unset.
        return type(value) is cls and len(wire) == len(fields)

    shortcut = is_certain if _only_stores(cls, list(fields)) else None
    return _round_trip_checked(cls, [write], read, shortcut)


def _required_keys(cls: Any) -> set[str]:
    """Return a TypedDict's required keys. Its own list misses `NotRequired` inside strings."""
    return {
        name
        for name in getattr(cls, "__required_keys__", ())
        if "NotRequired[" not in str(annotations_of(cls)[name])
    }


def _dump_model(model: Any, size_limit: SizeLimit, exclude_unset: bool) -> Any:
    from pydantic_core import to_jsonable_python

    outer, size_limit.simplify = size_limit.simplify, to_jsonable_python
    try:
        fields = model.model_dump(by_alias=True, round_trip=True, exclude_unset=exclude_unset)
        return pack(fields, size_limit)
    finally:
        size_limit.simplify = outer
