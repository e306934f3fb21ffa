"""A union's codec. Where JSON wouldn't tell its members apart, `$as` names the one meant."""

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
    rivals = [member for member in members if member.label != "None"]
    optional = len(rivals) < len(members)

    def successes(given: Any, attempt: Callable[[Codec, Any], T]) -> Iterator[tuple[Codec, T]]:
        refusals = []
        for member in rivals:
            try:
                yield member, attempt(member, given)
            except OverLimit:
                raise
            except SerializationError as refused:
                refusals.append(refused)
        if len(refusals) == len(rivals):
            telling = (r for r in refusals if r.path or not isinstance(r, WrongType))
            raise next(telling, None) or mismatch(label, given)

    def load(wire: Any) -> Any:
        if wire is None and optional:
            return None
        tag, content = split_tag(wire)
        if tag == "$as":
            name, wire = content
            if name in by_label:  # unless the class has been renamed since
                return by_label[name].load(wire)
        readings = (value for _, value in successes(wire, lambda member, w: member.load(w)))
        if type(wire) in (list, dict):
            return next(readings)
        found = list(readings)  # for `datetime | str`, a string is a string
        return next((value for value in found if type(value) is type(wire)), found[0])

    def dump(value: Any, size_limit: SizeLimit) -> Any:
        if value is None and optional:
            return None
        chosen = []
        for member, wire in successes(value, lambda member, v: member.dump(v, size_limit)):
            if len(rivals) == 1 and wire is not None:
                return wire
            chosen.append((member, wire, member.load(wire)))
            if type(chosen[-1][2]) is type(value) and strict_equal(chosen[-1][2], value):
                return unmistakable(*chosen[-1])
        return unmistakable(*chosen[0])

    def unmistakable(member: Codec, wire: Any, meant: Any) -> Any:
        # Guessing a record's class at each level of a tree would take exponential time.
        is_record = type(wire) is dict and type(meant) is not dict and not split_tag(wire)[0]
        if (
            not is_record
            and strict_equal(meant, arrived := load(wire))
            and strict_equal(arrived, meant)
        ):
            return wire
        if by_label[member.label] is not member:
            raise SerializationError(f"the members of {label} can't be told apart")
        return {"$as": [member.label, wire]}

    return Codec(label, dump, load)
