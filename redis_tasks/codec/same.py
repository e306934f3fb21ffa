"""A stricter `==`: the proof that a value survives the trip."""

import dataclasses
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

from redis_tasks.codec.plain import as_text


def same(sent: Any, arrived: Any) -> bool:
    """Whether `arrived` is equal to `sent` and of its type, at every depth."""
    kind = type(sent)
    if kind is not type(arrived):
        if type(arrived) is str:
            return as_text(sent) == arrived
        widened = type(arrived) in (int, float) and isinstance(sent, int) and kind is not bool
        return widened and sent == arrived
    if isinstance(sent, list | tuple):
        return len(sent) == len(arrived) and all(map(same, sent, arrived))
    if isinstance(sent, dict):
        return len(sent) == len(arrived) and all(map(same, sent.items(), arrived.items()))
    if isinstance(sent, float | Decimal):
        return repr(sent) == repr(arrived)  # NaN is not equal to itself
    if isinstance(sent, datetime | time):
        return bool(sent == arrived and (sent.tzinfo, sent.fold) == (arrived.tzinfo, arrived.fold))
    if isinstance(sent, set | frozenset):
        return sent == arrived and all(map(same, sorted(sent, key=repr), sorted(arrived, key=repr)))
    if isinstance(sent, Enum):
        return sent is arrived
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__struct_fields__"):
        names = kind.__struct_fields__
    elif hasattr(kind, "model_fields"):
        names = [*kind.model_fields, "__pydantic_extra__", "__pydantic_private__"]
    else:
        return bool(sent == arrived)
    return all(same(getattr(sent, name, None), getattr(arrived, name, None)) for name in names)
