"""Prints tables for people and JSON for scripts. Text from jobs can't control the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from redis_tasks.utils.log import one_line

if TYPE_CHECKING:
    from tqdm import tqdm

_BAR_AFTER = 0.5  # seconds


def plain(value: Any) -> Any:
    """Convert any value to JSON's types, with a placeholder for what can't be encoded."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value))
    except (TypeError, ValueError, OverflowError):
        if isinstance(value, dict):
            return {
                key if isinstance(key, str) else repr(key): plain(v) for key, v in value.items()
            }
        return [plain(item) for item in value] if isinstance(value, list | tuple) else "(too large)"


def print_json(value: Any) -> None:
    print(json.dumps(plain(value)))


def print_json_list(items: Iterable[Any]) -> None:
    """Print a JSON list item by item, so that memory use doesn't grow with the list."""
    started = False
    for item in items:
        print(",\n " if started else "[", json.dumps(plain(item)), sep="", end="")
        started = True
    print("]" if started else "[]")


def print_problem(level: str, message: object) -> None:
    """Print a one-line warning or error to stderr."""
    print(f"{level}: {one_line(str(message))}", file=sys.stderr)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms" if seconds else "0"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = [header, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    text = one_line("" if value is None else str(value)[:101])
    return text if len(text) <= 100 else f"{text[:99]}…"


def print_table_or(if_empty: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    if rows := list(rows):
        print_table(header, rows)
    else:
        print(if_empty)


def print_result(as_json: bool, for_scripts: dict[str, Any], for_people: str) -> None:
    if as_json:
        print_json(for_scripts)
    else:
        print(one_line(for_people))


def progress_bar(
    description: str, total: int | None = None, stays: bool = True
) -> "tqdm[NoReturn]":
    """Return a bar that appears only on a terminal, and only if the work takes a while."""
    from tqdm import tqdm  # slow to import

    return tqdm(
        desc=description, total=total, unit=" jobs", delay=_BAR_AFTER, disable=None, leave=stays
    )
