"""Builds a union's codec. If JSON can't tell the members apart, `$as` names the right one."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from redis_tasks.serialization.equality import strict_equal
from redis_tasks.serialization.tags import (
    Codec,
    OverLimit,
    SerializationError,
    SizeLimit,
    WrongType,
    mismatch,
    split_tag,
)

T = TypeVar("T")


def union(members: list[Codec]) -> Codec:
    label = " | ".join(member.label for member in members)
    by_label = {member.label: member for member in members}
    candidates = [member for member in members if member.label != "None"]
    optional = len(candidates) < len(members)

    def successes(given: Any, attempt: Callable[[Codec, Any], T]) -> Iterator[tuple[Codec, T]]:
        """Yield each member that accepts the value. If none does, raise the most useful error."""
        errors = []
        for member in candidates:
            try:
                yield member, attempt(member, given)
            except OverLimit:
                raise
            except SerializationError as error:
                errors.append(error)
        if len(errors) == len(candidates):
            specific = (r for r in errors if r.path or not isinstance(r, WrongType))
            raise next(specific, None) or mismatch(label, given)

    def load(wire: Any) -> Any:
        if wire is None and optional:
            return None
        tag, content = split_tag(wire)
        if tag == "$as":
            name, wire = content
            if name in by_label:  # the name is missing if the class has since been renamed
                return by_label[name].load(wire)
        readings = (value for _, value in successes(wire, lambda member, w: member.load(w)))
        if type(wire) in (list, dict):
            return next(readings)
        # Prefer the member that keeps the JSON type: for `datetime | str`, a string stays one.
        found = list(readings)
        return next((value for value in found if type(value) is type(wire)), found[0])

    def dump(value: Any, size_limit: SizeLimit) -> Any:
        if value is None and optional:
            return None
        chosen = []
        for member, wire in successes(value, lambda member, v: member.dump(v, size_limit)):
            if len(candidates) == 1 and wire is not None:
                return wire
            chosen.append((member, wire, member.load(wire)))
            if type(chosen[-1][2]) is type(value) and strict_equal(chosen[-1][2], value):
                return disambiguate(*chosen[-1])
        return disambiguate(*chosen[0])

    def disambiguate(member: Codec, wire: Any, intended: Any) -> Any:
        """Return `wire`, tagged with its member's name unless it certainly loads as intended."""
        # Always tag a record. Guessing its class at each level of a tree would take exponential
        # time.
        is_record = type(wire) is dict and type(intended) is not dict and not split_tag(wire)[0]
        if (
            not is_record
            and strict_equal(intended, arrived := load(wire))
            and strict_equal(arrived, intended)
        ):
            return wire
        if by_label[member.label] is not member:
            raise SerializationError(f"the members of {label} can't be told apart")
        return {"$as": [member.label, wire]}

    return Codec(label, dump, load)
