"""Enforces the constraints in an annotation, such as `Annotated[int, Meta(gt=0)]`."""

import operator
import re
from collections.abc import Callable
from typing import Any

from redis_tasks.serialization.tags import Codec, SerializationError, SizeLimit, construct


def constrained(base: Codec, extras: tuple[Any, ...]) -> Codec:
    """Add the constraints of msgspec's `Meta`, and matching annotated-types or pydantic ones."""
    rules: dict[str, Any] = {}
    for extra in extras:
        for rule in (extra, *getattr(extra, "metadata", ())):  # pydantic's Field holds its rules
            rules |= {n: v for n in _RULES if (v := getattr(rule, n, None)) is not None}

    def check(value: Any) -> None:
        for name, bound in rules.items():
            if value is not None and not construct(base.label, _RULES[name], value, bound):
                raise SerializationError(
                    f"expected {base.label} with {name}={bound!r}, got one that isn't"
                )

    return checked(base, check) if rules else base


_RULES: dict[str, Callable[[Any, Any], Any]] = {
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
    "multiple_of": lambda value, step: value % step == 0,
    "pattern": lambda value, pattern: re.search(pattern, value),
    "min_length": lambda value, least: len(value) >= least,
    "max_length": lambda value, most: len(value) <= most,
    "tz": lambda value, aware: (value.tzinfo is not None) == bool(aware),
}


def checked(base: Codec, check: Callable[[Any], None]) -> Codec:
    """Return a codec that also runs `check` on each value, when dumping and when loading."""

    def load(wire: Any) -> Any:
        check(value := base.load(wire))
        return value

    def dump(value: Any, size_limit: SizeLimit) -> Any:
        load(wire := base.dump(value, size_limit))
        return wire

    return Codec(base.label, dump, load)
