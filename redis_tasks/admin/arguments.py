"""Reads a task's arguments as an operator types them."""

import json
from decimal import Decimal
from typing import Any

from redis_tasks.errors import InvalidArguments


def read_arguments(text: str | bytes) -> dict[str, Any]:
    """Parse a JSON object. Raise InvalidArguments if it is anything else, or would be changed."""
    example = """such as '{"user_id": 42}'"""
    try:
        encoded = text.encode() if isinstance(text, str) else text  # this way a BOM is skipped
        args = json.loads(encoded, object_pairs_hook=_without_repeats, parse_float=_exact_float)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InvalidArguments(f"the arguments must be JSON, {example}: {error}") from None
    if not isinstance(args, dict):
        raise InvalidArguments(f"the arguments must be a JSON object, by name, {example}")
    return args


def _exact_float(digits: str) -> float:
    """Parse a JSON number, and reject it if a float would round it."""
    if Decimal(repr(number := float(digits))) != Decimal(digits):
        raise InvalidArguments(f"{digits:.60} would become {number}. For a Decimal, quote it.")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"{name!r} is given twice")
        fields[name] = value
    return fields
