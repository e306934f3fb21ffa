"""Validators for the values that people type: settings, task options and flags.

Each returns the clean value, or raises a ValueError that says what it expected.
"""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

T = TypeVar("T")
Validator = Callable[[Any], T]

_MAX_SECONDS = 100 * 365 * 86400  # this limit keeps every deadline exact in Lua's doubles
_SWITCHES = {"1": True, "true": True, "yes": True, "on": True}
_SWITCHES |= {"0": False, "false": False, "no": False, "off": False}
_KEY_PART = re.compile(r"\w[\w.:/@+-]{0,63}")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_MAX_SHOWN = 120


def shown(value: Any) -> str:
    """Return the value's `repr` for an error message, cut short if it is long."""
    return shortened(repr(value))


def shortened(message: str, most: int = _MAX_SHOWN) -> str:
    return message if len(message) <= most else f"{message[:most]}..."


def wait(value: Any) -> float:
    """Return a duration in seconds. A negative duration becomes 0, which means now."""
    try:
        seconds = value.total_seconds() if isinstance(value, timedelta) else float(value)
        if not isinstance(value, bool) and abs(seconds) <= _MAX_SECONDS:
            return max(seconds, 0.0)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"expected seconds or a timedelta of at most 100 years, got {shown(value)}")


def seconds(least: float = 0.001, most: float = float("inf")) -> Validator[float]:
    def read(value: Any) -> float:
        clean = wait(value)
        if clean < least or str(value).strip().startswith("-"):
            raise ValueError(f"expected at least {least:g} seconds, got {shown(value)}")
        if clean > most:
            raise ValueError(f"expected at most {most:g} seconds, got {shown(value)}")
        return clean

    return read


def integer(least: int = 0, most: int = 2**53) -> Validator[int]:
    def read(value: Any) -> int:
        if not re.fullmatch(r"\s*[+-]?\d[\d_]*(\.0?)?\s*", str(value)):  # "1.000" is ambiguous
            raise ValueError(f"expected a whole number, got {shown(value)}")
        if not least <= (clean := float(value)) <= most:
            span = f"at least {least}" if most == 2**53 else f"{least} to {most}"
            raise ValueError(f"expected {span}, got {shown(value)}")
        return int(clean)

    return read


def switch(value: Any) -> bool:
    if (clean := _SWITCHES.get(str(value).strip().lower())) is None:
        raise ValueError(f"expected True or False, got {shown(value)}")
    return clean


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected some text, got {shown(value)}")
    return value.strip()


def label(value: Any, most: int = 1000) -> str:
    """Validate a name, such as a task's, that is stored with jobs and written to logs."""
    if len(clean := text(value)) > most:
        raise ValueError(f"expected at most {most:,} characters, got {len(clean):,}")
    if not clean.isascii() and _SURROGATE.search(clean):
        raise ValueError(f"expected text with no lone surrogate, got {shown(value)}")
    return clean


def key_part(value: Any) -> str:
    """Validate a queue's name or the prefix. Both become part of Redis keys."""
    if not _KEY_PART.fullmatch(clean := text(value)):
        raise ValueError(f"expected up to 64 letters, digits or _ . : / @ + -, got {shown(value)}")
    return clean


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ValueError(f"expected a dict with string keys, got {type(value).__name__}")
    return dict(value)


def several(item: Validator[T]) -> Validator[tuple[T, ...]]:
    """Return a validator that accepts a list, a single item, or comma-separated text."""

    def read(value: Any) -> tuple[T, ...]:
        if isinstance(value, str):
            value = [part for part in value.split(",") if part.strip()]
        items = value if isinstance(value, list | tuple | set | frozenset) else [value]
        return tuple(dict.fromkeys(map(item, items)))

    return read


def optional(validator: Validator[T]) -> Validator[T | None]:
    """Return a validator that also accepts None, blank text or "none", and gives None for them."""

    def read(value: Any) -> T | None:
        blank = value is None or (isinstance(value, str) and value.strip().lower() in ("", "none"))
        return None if blank else validator(value)

    return read


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the nearest choice, or "" if none is near."""
    word, names = word[:1000], list(choices)
    nearest = difflib.get_close_matches(word, names, n=1, cutoff=0.5)
    nearest = nearest or [name for name in names if name in word.split("_")]  # as in BROKER_URL
    return f" Did you mean {nearest[0]}?" if nearest else ""


def read_all(
    given: Any, validators: Mapping[str, Validator[Any]], advice: Mapping[str, str] = {}
) -> dict[str, Any]:
    """Validate a dict whose keys, in any letter case, are keys of `validators`.

    `advice` maps a wrong key to the hint that its error gives.
    """
    clean: dict[str, Any] = {}
    for key, value in mapping(given).items():
        name = key.strip().lower()
        if name not in validators:
            names = map(str.upper, validators) if key.isupper() else validators
            word = key if key.isupper() else name
            hint = f" {advice[name]}" if name in advice else suggestion(word, names)
            raise ValueError(f"unknown key {shown(key)}.{hint}")
        if name in clean:
            raise ValueError(f"{shortened(key)} is given twice")
        try:
            clean[name] = validators[name](value)
        except ValueError as error:
            raise ValueError(f"{shortened(key)}: {error}") from None
    return clean
