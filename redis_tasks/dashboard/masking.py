"""Turns a job's values and errors into short text, and masks whatever looks like a secret."""

import pprint
import re
from collections import deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

MASK = "••••••"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"passw|passphrase|passcode|secret|token(?!s|iz)|credential|authorization|cookie|signature"
    r"|(api|access|private)key|. keys?$|card num|credit card|session ?id"
    r"|\b(auth|pass|pwd?|pin|otp|jwt|cvv|cvc|ssn|dsn)\b"
)
_SECRET_TEXT = re.compile(
    r"(?P<url>://[^\s:/@]{0,100}:)[^\s/]{1,300}(?=@)"
    r"|(?P<scheme>\b(?:Bearer|Basic) )[\w.~+/=-]{12,}"
    r"|\b(?:eyJ|[sr]k_(?:live|test)_|sk-|gh[opsu]_|github_pat_|xox[abps]-|AKIA)[\w.-]{12,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY[\s\S]*"
)
# This matches an assignment in a query string or JSON, but not `token=token` in source code.
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{1,60})(?:["']?(?:=|: ?)["']|=(?!(?P=name)\b))"""
)
_VALUE = re.compile(r"""(?<=")[^"\n]+|(?<=')[^'\n]+|[^\s&"',;)]+""")
_SHORTEST_SECRET = 4  # shorter secrets would match all over a traceback
_MAX_VALUES = 500
_MARGIN = 400


class _Verbatim(str):
    """A string whose `repr` has no quotes."""

    __repr__ = str.__str__


class Mask:
    """Masks secrets. It is built from a job's arguments, so it spots an error that quotes one."""

    def __init__(self, *values: Any) -> None:
        self._secrets = sorted(set(_secrets_in(values)), key=len, reverse=True)

    def text(self, text: str, limit: int = 10_000) -> str:
        """Return the text with its secrets masked, cut to `limit` characters."""
        # Mask a margin beyond the limit too, so that a secret that straddles the limit is found.
        shown = text[: limit + _MARGIN]
        for secret in self._secrets:
            shown = shown.replace(secret, MASK)
        shown = _SECRET_TEXT.sub(lambda m: (m["url"] or m["scheme"] or "") + MASK, shown)
        shown = _without_assigned_secrets(shown)
        if len(text) > limit + _MARGIN:
            return f"{shown[:-_MARGIN][:limit]}…"
        return _shortened(shown, limit)

    def line(self, arguments: Mapping[str, Any], limit: int = 120) -> str:
        """Return the arguments on one line, as they would be written in a call."""
        shown = self._pruned(arguments, iter(range(20)), limit)
        return _shortened(", ".join(f"{name}={value!r}" for name, value in shown.items()), limit)

    def each(self, arguments: Mapping[str, Any]) -> dict[str, str]:
        """Return each argument as a block of text, by name."""
        return {name: self.block(value, name) for name, value in islice(arguments.items(), 100)}

    def block(self, value: Any, name: str = "") -> str:
        """Return the value, masked and pretty-printed."""
        shown = self._pruned(value, iter(range(_MAX_VALUES)), 2000, name)
        if isinstance(shown, dict | list):
            return _shortened(pprint.pformat(shown, compact=True, sort_dicts=False), 20_000)
        return repr(shown)

    def _pruned(self, value: Any, quota: Iterator[int], limit: int, name: Any = "") -> Any:
        """Return a copy that is safe to show. Each member that is kept uses an item of `quota`."""
        if _is_secret(name, value):
            return _Verbatim(MASK)
        if isinstance(value, str):
            return self.text(value, limit)
        if isinstance(value, int) and value.bit_length() > 1000:
            return _Verbatim(f"(an integer of {value.bit_length():,} bits)")
        if (members := _members(value)) is None:
            text = repr(value[: limit + _MARGIN]) if isinstance(value, bytes) else str(value)
            return _Verbatim(self.text(text, limit))
        kept = [
            (key, self._pruned(member, quota, limit, key))
            for (key, member), _ in zip(members, quota, strict=False)
        ]
        rest = _Verbatim(f"{len(value) - len(kept):,} more")
        cut = [(_Verbatim("…"), rest)] * (len(kept) < len(value))
        if isinstance(value, Mapping):
            return dict([(self._pruned(key, quota, limit), v) for key, v in kept] + cut)
        return [member for _, member in kept + cut]


def _members(value: Any) -> Iterator[tuple[Any, Any]] | None:
    """Return a container's (name, value) pairs, or None if the value isn't a container."""
    if isinstance(value, Mapping):
        return iter(value.items())
    # A pair may be a header's name and value.
    if isinstance(value, list | tuple) and len(value) == 2:
        return iter([("", value[0]), (value[0], value[1])])
    if isinstance(value, list | tuple | set | frozenset):
        return (("", member) for member in value)
    return None


def _is_secret(name: Any, value: Any) -> bool:
    revealing = value is not None and not isinstance(value, bool)
    return revealing and isinstance(name, str) and _is_secret_name(name[:100])


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(" ".join(_WORD.findall(name)).lower()))


def _secrets_in(values: Any) -> Iterator[str]:
    """Yield the text of each value that is stored under a secret name, at any depth."""
    waiting, room = deque([(values, False)]), _MAX_VALUES
    while waiting:  # go breadth first, so that a long list doesn't hide the argument after it
        value, secret = waiting.popleft()
        for name, member in islice(_members(value) or (), room):
            waiting.append((member, secret or _is_secret(name, member)))
            room -= 1
        if isinstance(value, bytes):
            value = value[:_MARGIN].decode(errors="replace")
        elif isinstance(value, int) and 0 < value < 10**40:
            value = str(int(value))
        if secret and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
            yield from (value, repr(value)[1:-1])


def _without_assigned_secrets(text: str) -> str:
    parts, done = [], 0
    for assignment in _ASSIGNMENT.finditer(text):
        secret = assignment.start() >= done and _is_secret_name(assignment["name"])
        if secret and (value := _VALUE.match(text, assignment.end())):
            parts += [text[done : value.start()], MASK]
            done = value.end()
    return "".join(parts) + text[done:]


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"
