"""A stricter `==`, which checks that a value survives serialisation."""

import dataclasses
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from redis_tasks.serialization.tags import TAGGED, as_builtin, write_clock

_BUILTINS = {str, int, float, list, tuple, set, frozenset, dict, *TAGGED}
_EXACT = {str, int, bool, type(None), bytes, UUID}  # equal values of these types are identical


def strict_equal(sent: Any, arrived: Any) -> bool:
    """Return whether `arrived` equals `sent` at every depth, with its type or built-in base."""
    cls = type(sent)
    if cls is not type(arrived):
        if type(arrived) is float and isinstance(sent, int):
            return cls is not bool and bool(sent == arrived)
        builtin = as_builtin(sent, type(arrived)) if type(arrived) in _BUILTINS else None
        return builtin is not None and strict_equal(builtin, arrived)
    if cls in _EXACT:
        return bool(sent == arrived)
    if isinstance(sent, list | tuple):
        return len(sent) == len(arrived) and all(map(strict_equal, sent, arrived))
    if isinstance(sent, dict):
        return len(sent) == len(arrived) and all(map(strict_equal, sent.items(), arrived.items()))
    if isinstance(sent, float | Decimal):
        return repr(sent) == repr(arrived)  # NaN is not equal to itself
    if isinstance(sent, datetime | time):
        return write_clock(sent) == write_clock(arrived)
    if isinstance(sent, set | frozenset):
        twins = {item: item for item in arrived}
        return sent == arrived and all(strict_equal(item, twins[item]) for item in sent)
    if isinstance(sent, Enum):
        return sent is arrived
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    elif hasattr(cls, "__struct_fields__"):
        names = cls.__struct_fields__
    elif hasattr(cls, "model_fields"):
        names = [*cls.model_fields, "__pydantic_extra__", "__pydantic_private__"]
    else:
        return bool(sent == arrived)
    return all(
        strict_equal(getattr(sent, name, None), getattr(arrived, name, None)) for name in names
    )
