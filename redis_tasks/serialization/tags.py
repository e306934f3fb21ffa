"""Serialises values that have no annotation.

A type that JSON lacks is tagged, as in `{"$uuid": "..."}`. A tag selects one of the decoders below,
and never causes an import.
"""

import base64
import math
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

MAX_DEPTH = 100
MAX_BARE = 4000  # digits; Python refuses to write or read much longer decimals
_LARGEST_BARE = 10**MAX_BARE

Clock = TypeVar("Clock", datetime, time)


def _advise_on_rows(value: Any) -> str | None:
    # An SQLAlchemy row.
    return "Pass its primary key" if hasattr(type(value), "__mapper__") else None


# Frameworks add to these lists: classes that act as strings, and advice on rejected values.
TEXT_CLASSES: list[type] = [str]
ADVICE: list[Callable[[Any], str | None]] = [_advise_on_rows]


class SerializationError(Exception):
    """A value can't be serialised unchanged. `path` locates it inside the argument."""

    path = ""

    def under(self, step: str) -> "SerializationError":
        """Prepend a step, such as `[0]` or `.name`, to the path, and return the error."""
        self.path = step + self.path
        return self


class WrongType(SerializationError):
    """The value has the wrong type. A union reports a more specific error if it has one."""


class OverLimit(SerializationError):
    """The value is too large or too deep, so a union doesn't try its other members."""


class SizeLimit:
    """Stops a walk over a value that is cyclic, or too large to be worth finishing."""

    __slots__ = ("depth", "items", "limit", "simplify")

    def __init__(self, max_payload: int) -> None:
        self.limit = self.items = max_payload
        self.depth = 0
        self.simplify: Callable[[Any], Any] | None = None  # set inside a pydantic model

    def spend(self, size: int) -> None:
        """Count `size` bytes against the limit."""
        self.items -= size
        if self.items < 0:
            raise OverLimit(f"larger than MAX_PAYLOAD ({self.limit} bytes). Pass a reference")

    def enter(self, length: int) -> None:
        """Count a container of `length` items, one level deeper. The caller restores `depth`."""
        self.spend(2 * length + 1)
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise OverLimit(f"nested deeper than {MAX_DEPTH}, or contains itself")


Dump = Callable[[Any, SizeLimit], Any]


class Codec(NamedTuple):
    """Converts one type's values to JSON's types and back. `label` names the type in errors."""

    label: str
    dump: Dump
    load: Callable[[Any], Any]


def construct(label: str, build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call outside code, and raise SerializationError if it fails.

    The original error's message is left out, because it may quote the value.
    """
    try:
        return build(*args, **kwargs)
    except SerializationError:
        raise
    except RecursionError:
        raise OverLimit("nested too deeply") from None
    except Exception as error:
        raise SerializationError(f"expected a valid {label} ({type(error).__name__})") from error


def mismatch(expected: str, value: Any, advice: str = "") -> SerializationError:
    """Return the error for a value of the wrong type."""
    advice = advice_on(value) or advice
    got = "None" if value is None else type(value).__name__
    return WrongType(f"expected {expected}, got {got}" + (f". {advice}" if advice else ""))


def advice_on(value: Any) -> str | None:
    return next(filter(None, (advise(value) for advise in ADVICE)), None)


def as_text(value: Any) -> str | None:
    """Return the value as a plain `str`, or None if it isn't text."""
    if issubclass(type(value), str):
        return str.__str__(value)  # this gives a plain str, whereas `str()` would ask the subclass
    if isinstance(value, tuple(TEXT_CLASSES)) and value == (text := str(value)):
        return as_text(text)  # the comparison is needed because a lazy object may not be text
    return None


def as_builtin(value: Any, kind: type) -> Any:
    """Convert an instance of a subclass of `kind` to an equal plain `kind`, or return None."""
    if kind is str:
        return as_text(value)
    if not issubclass(type(value), kind) or type(value) is bool:
        return None
    if kind in _ENCODERS:
        builtin = construct(kind.__name__, _DECODERS[_TAGS[kind]], _ENCODERS[kind](value))
    else:
        builtin = kind(value)
    return builtin if builtin == value else None


def dump_items(items: Collection[Any], dump: Dump, size_limit: SizeLimit) -> list[Any]:
    size_limit.enter(len(items))
    dumped: list[Any] = []
    try:
        for item in items:
            dumped.append(dump(item, size_limit))
    except SerializationError as error:
        raise error.under(f"[{len(dumped)}]") from None
    finally:
        size_limit.depth -= 1
    return dumped


def dump_mapping(mapping: Any, dump_key: Dump, dump_value: Dump, size_limit: SizeLimit) -> Any:
    """Dump a mapping as a JSON object, or as `$dict` pairs if any key isn't a plain string."""
    size_limit.enter(len(mapping))
    pairs = []
    bare_keys = True
    try:
        for key, value in mapping.items():
            key = dump_key(key, size_limit)
            bare_keys = bare_keys and type(key) is str and key[:1] != "$"
            pairs.append((key, dump_value(value, size_limit)))
    except SerializationError as error:
        shown = type(key) is str or (type(key) is int and abs(key) < _LARGEST_BARE)
        raise error.under(f"[{key!r:.40}]" if shown else "[...]") from None
    finally:
        size_limit.depth -= 1
    return dict(pairs) if bare_keys else {"$dict": [list(pair) for pair in pairs]}


def pack(value: Any, size_limit: SizeLimit) -> Any:
    """Convert a value to JSON's types, tagging the types that JSON lacks."""
    kind = type(value)
    if kind is str:
        size_limit.spend(len(value))
        return value
    if kind is int:
        if value.bit_length() <= 64:
            return value
        size_limit.spend(value.bit_length() // 4)
        return value if abs(value) < _LARGEST_BARE else {"$int": hex(value)}
    if kind is bool or value is None:
        return value
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if kind is dict:
        return dump_mapping(value, pack, pack, size_limit)
    if kind is list:
        return dump_items(value, pack, size_limit)
    if kind in _ENCODERS:
        if kind is bytes:
            size_limit.spend(len(value))  # check the size before the work of encoding
        written = _ENCODERS[kind](value)
        size_limit.spend(10 if kind is bytes else len(written))
        return {_TAGS[kind]: written}
    if kind in (tuple, set, frozenset):
        return tag_collection(kind, dump_items(value, pack, size_limit))
    return pack(_substitute(value, size_limit), size_limit)


def _substitute(value: Any, size_limit: SizeLimit) -> Any:
    """Return an equivalent value of a type that `pack` supports, or raise."""
    if not isinstance(value, Enum) and (text := as_text(value)) is not None:
        return text
    # A library that freezes time has date classes that claim the real ones as subclasses.
    for kind in _ENCODERS:
        if issubclass(kind, type(value)) and (builtin := as_builtin(value, kind)) is not None:
            return builtin
    if size_limit.simplify and not advice_on(value):
        return size_limit.simplify(value)
    base = next((kind for kind in (dict, list, *_ENCODERS) if isinstance(value, kind)), None)
    advice = f"Annotate the parameter as {base.__name__ if base else 'its class'}"
    expected = "JSON's types, a date or time, Decimal, UUID or bytes"
    raise mismatch(expected, value, f"{advice}, or pass plain values")


def tag_collection(kind: type, items: list[Any]) -> Any:
    if kind is list:
        return items
    if kind is not tuple:
        items.sort(key=repr)  # equal sets must give equal bytes, for `unique`
    return {f"${kind.__name__}": items}


def split_tag(wire: Any) -> tuple[str | None, Any]:
    """Return the tag and its content, or None and the value if it has no tag."""
    if type(wire) is dict and len(wire) == 1:
        ((tag, content),) = wire.items()
        if tag in _DECODERS:
            return tag, content
    return None, wire


def unpack(wire: Any) -> Any:
    """Rebuild a value that `pack` converted."""
    if type(wire) is list:
        return [unpack(item) for item in wire]
    if type(wire) is not dict:
        return wire
    tag, content = split_tag(wire)
    if tag is None:
        return {key: unpack(value) for key, value in wire.items()}
    try:
        return _DECODERS[tag](unpack(content))
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, OSError):
        raise SerializationError(f"holds a malformed {tag}") from None


def write_clock(value: datetime | time) -> str:
    """Return ISO 8601 text, plus the zone's name in brackets, and * if `fold` is set."""
    zone = value.tzinfo
    if type(zone) is ZoneInfo and zone.key:
        name = f"[{zone.key}]"
    elif zone is None or ((fixed := zone.utcoffset(None)) is not None and not fixed.microseconds):
        name = ""  # any library's fixed offset arrives as a `datetime.timezone`
    else:
        advice = "Use zoneinfo.ZoneInfo or datetime.timezone"
        raise SerializationError(
            f"expected a standard time zone, got {type(zone).__name__}. {advice}"
        )
    return value.isoformat() + name + "*" * value.fold


def _read_clock(kind: type[Clock], text: str) -> Clock:
    stamp, _, zone = text.removesuffix("*").removesuffix("]").partition("[")
    value = kind.fromisoformat(stamp)
    if text.endswith("*"):
        value = value.replace(fold=1)
    return value.replace(tzinfo=ZoneInfo(zone)) if zone else value


_ENCODERS: dict[type, Callable[[Any], Any]] = {
    datetime: write_clock,
    time: write_clock,
    date: date.isoformat,
    timedelta: lambda value: [value.days, value.seconds, value.microseconds],
    Decimal: str,
    UUID: str,
    bytes: lambda value: base64.b64encode(value).decode(),
}
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "$datetime": partial(_read_clock, datetime),
    "$time": partial(_read_clock, time),
    "$date": date.fromisoformat,
    "$timedelta": lambda parts: timedelta(*parts),
    "$decimal": Decimal,
    "$uuid": UUID,
    "$bytes": base64.b64decode,
    "$int": lambda text: int(text, 16),
    "$float": float,
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$dict": dict,
    "$as": lambda pair: pair[1],  # this names a union's member, which needs an annotation
}
_TAGS = {kind: f"${kind.__name__.lower()}" for kind in _ENCODERS}
TAGGED = tuple(_ENCODERS)
