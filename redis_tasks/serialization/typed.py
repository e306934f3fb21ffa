"""Builds a codec for each annotation: a pair of functions that check and convert its values.

`dump` is strict about types. `load` also accepts the plain JSON that another language would send:
an ISO string for a datetime, or a list for a tuple.
"""

import collections.abc as abc
import sys
import types
import typing
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from redis_tasks.serialization.classes import codec_for_class
from redis_tasks.serialization.constraints import checked, constrained
from redis_tasks.serialization.equality import strict_equal
from redis_tasks.serialization.tags import (
    TAGGED,
    Codec,
    SerializationError,
    SizeLimit,
    as_builtin,
    construct,
    dump_items,
    dump_mapping,
    mismatch,
    pack,
    split_tag,
    tag_collection,
    unpack,
)
from redis_tasks.serialization.unions import union

Built = dict[Any, Codec]  # the codecs begun so far, so that building a recursive type ends

NoneType = type(None)
UNIONS = (typing.Union, types.UnionType)
_COLLECTIONS: dict[str | None, type] = {None: list, "$tuple": tuple, "$set": set}
_COLLECTIONS["$frozenset"] = frozenset
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
_WRITTEN_AS = {"date": "2030-01-31", "datetime": "2030-01-31T09:30:00Z", "time": "09:30:00"}
_WRITTEN_AS |= {"timedelta": "PT90S", "Decimal": "1234.50"}

ANY = Codec("anything", pack, unpack)


def is_json_shaped(annotation: Any) -> bool:
    """Return whether msgspec alone reads this annotation's untagged values as `load` would."""
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    if origin in UNIONS:
        return len(inner) == 2 and NoneType in inner and all(map(is_json_shaped, inner))
    if origin is dict and inner and inner[0] is not str:
        return False
    simple = origin in (Any, NoneType, bool, int, float, str, list, dict)
    return simple and all(map(is_json_shaped, inner))


def codec_for(annotation: Any, built: Built | None = None) -> Codec:
    """Return the codec for an annotation."""
    built = {} if built is None else built
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    child = partial(codec_for, built=built)
    if origin is Annotated:
        return constrained(child(inner[0]), inner[1:])
    if origin in UNIONS:
        return union([child(member) for member in inner])
    if origin is Literal:
        return _literal(inner)
    if type(origin).__name__ == "_SpecialForm" and inner:  # Required, Final and the like
        return child(inner[0])
    if isinstance(origin, typing.NewType):
        return child(origin.__supertype__)
    if type(origin).__name__ == "TypeAliasType":
        return _recursive(origin, built, lambda: child(_alias_value(origin)))
    if annotation is None:
        return _scalar(NoneType)
    if not isinstance(origin, type) or origin in (Any, object):
        return ANY
    for kind in (NoneType, bool, int, float, str, *TAGGED):
        # This also matches the datetime class of a library that freezes time.
        if kind in origin.__mro__ and issubclass(kind, origin):
            return _scalar(kind)
    if origin in _MAPPINGS:
        return _mapping(origin, *map(child, inner or (Any, Any)))
    if origin is tuple and hasattr(annotation, "__args__") and inner[-1:] != (...,):
        return _fixed_tuple([child(item) for item in inner])
    if origin in _COLLECTIONS.values() or origin.__module__ == "collections.abc":
        return _collection(origin, child(inner[0]) if inner else ANY)
    return _recursive(origin, built, lambda: codec_for_class(origin, child))


def _alias_value(alias: Any) -> Any:
    try:
        return alias.__value__
    except NameError:
        return Any


def _recursive(key: Any, built: Built, build: Callable[[], Codec]) -> Codec:
    """Build a codec once. Meanwhile a forwarding codec lets the type refer to itself."""
    if key not in built:
        built[key] = Codec(
            key.__name__,
            lambda value, size_limit: built[key].dump(value, size_limit),
            lambda wire: built[key].load(wire),
        )
        built[key] = build()
    return built[key]


def _scalar(kind: type) -> Codec:
    label = "None" if kind is NoneType else kind.__name__

    def dump(value: Any, size_limit: SizeLimit) -> Any:
        if type(value) is kind:
            return pack(value, size_limit)
        if (builtin := as_builtin(value, kind)) is not None:
            return pack(builtin, size_limit)
        if kind is float and (whole := as_builtin(value, int)) is not None:
            if abs(whole) <= sys.float_info.max and float(whole) == whole:
                return float(whole)
            raise SerializationError("expected float, got an int that no float equals")
        raise mismatch(label, value)

    def load(wire: Any) -> Any:
        if type(wire) is kind:
            return wire
        value = unpack(wire)
        try:
            return value if type(value) is kind else msgspec.convert(wire, kind)
        except (msgspec.ValidationError, OverflowError):
            advice = _WRITTEN_AS.get(label, "") if type(wire) is str else ""
            raise mismatch(label, value, advice and f"Write it as in {advice!r}") from None

    return Codec(label, dump, load)


def _collection(origin: type, item: Codec) -> Codec:
    """Return a list, tuple or set codec. Under `Sequence` or `Iterable`, values keep their type."""
    label = f"{origin.__name__}[{item.label}]"
    kinds = [kind for kind in _COLLECTIONS.values() if issubclass(kind, origin)]

    def dump(value: Any, size_limit: SizeLimit) -> Any:
        for kind in kinds:
            if issubclass(type(value), kind):
                return tag_collection(kind, dump_items(value, item.dump, size_limit))
        raise mismatch(label, value, "Pass a list" if list in kinds else "")

    def load(wire: Any) -> Any:
        tag, content = split_tag(wire)
        if type(content) is not list or tag not in _COLLECTIONS or not kinds:
            raise mismatch(label, unpack(wire))
        kind = _COLLECTIONS[tag] if _COLLECTIONS[tag] in kinds else kinds[0]
        return construct(label, kind, [item.load(part) for part in content])

    return Codec(label, dump, load)


def _fixed_tuple(items: list[Codec]) -> Codec:
    label = f"tuple[{', '.join(item.label for item in items)}]"

    def dump(value: Any, size_limit: SizeLimit) -> Any:
        if not isinstance(value, tuple) or len(value) != len(items):
            raise mismatch(label, value)
        pairs = list(zip(items, value, strict=True))
        return {"$tuple": dump_items(pairs, lambda pair, b: pair[0].dump(pair[1], b), size_limit)}

    def load(wire: Any) -> Any:
        tag, content = split_tag(wire)
        if tag not in (None, "$tuple") or type(content) is not list or len(content) != len(items):
            raise mismatch(label, unpack(wire))
        return tuple(item.load(part) for item, part in zip(items, content, strict=True))

    return Codec(label, dump, load)


def _mapping(origin: type, key: Codec, item: Codec) -> Codec:
    label = f"{origin.__name__}[{key.label}, {item.label}]"

    def dump(value: Any, size_limit: SizeLimit) -> Any:
        # Accept a subclass only if it equals a plain dict: a defaultdict does, but a QueryDict
        # doesn't.
        if type(value) is dict or (isinstance(value, origin) and dict(value.items()) == value):  # type: ignore[attr-defined]
            return dump_mapping(value, key.dump, item.dump, size_limit)
        raise mismatch(label, value)

    def load_key(text: str) -> Any:
        try:
            return key.load(text)
        except SerializationError:
            # Try the key as an int, because JSON's keys are all strings.
            return key.load(construct(key.label, int, text))

    def load(wire: Any) -> Any:
        tag, content = split_tag(wire)
        if tag == "$dict":
            return construct(label, dict, ((key.load(k), item.load(v)) for k, v in content))
        if tag or type(wire) is not dict:
            raise mismatch(label, unpack(wire))
        return {load_key(name): item.load(value) for name, value in wire.items()}

    return Codec(label, dump, load)


def _literal(choices: tuple[Any, ...]) -> Codec:
    label = f"one of {', '.join(map(repr, choices))}"
    base = union([codec_for(kind) for kind in dict.fromkeys(map(type, choices))])

    def check(value: Any) -> None:
        if not any(strict_equal(value, choice) for choice in choices):
            raise SerializationError(f"expected {label}, got another {type(value).__name__}")

    return checked(base._replace(label=label), check)
