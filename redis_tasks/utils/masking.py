"""Turns a job's values and errors into short text, and masks whatever looks like a secret."""

import pprint
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

from redis_tasks.utils.secret_patterns import Span, find_secrets, is_count_name, is_secret_name

MASK = "••••••"

_SHORTEST_SECRET = 4  # shorter secrets would match all over a traceback
_MAX_VALUES = 500
_MARGIN = 400


class _Verbatim(str):
    """A string whose `repr` has no quotes."""

    __repr__ = str.__str__


class Mask:
    """Masks secrets. It is built from a job's arguments, so it spots an error that quotes one."""

    def __init__(self, *values: Any) -> None:
        self._secrets = set(_secrets_in(values))

    def text(self, text: str, limit: int = 10_000) -> str:
        """Return the text with its secrets masked, cut to `limit` characters."""
        # Search a margin beyond the limit too, so that a secret that straddles the limit is found.
        searched = text[: limit + _MARGIN]
        end = len(text) if len(text) == len(searched) else limit
        parts, done = [], 0
        for start, stop in sorted(chain(self._repeated_in(searched), find_secrets(searched))):
            if done <= start < end:
                parts += [text[done:start], MASK]
            if start < end:
                done = max(done, stop)
        shown = "".join(parts) + text[done:end]
        return _shortened(shown, limit) if end == len(text) else f"{shown[:limit]}…"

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

    def _repeated_in(self, text: str) -> Iterator[Span]:
        for secret in self._secrets:
            yield from _cut_off_in(text, secret)
            head, end = secret[:_MARGIN], 0  # the text may be cut off within a long secret
            while (start := text.find(head, end)) >= 0:
                end = start + len(secret)
                yield start, end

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
            return dict([(_hashable(self._pruned(key, quota, limit)), v) for key, v in kept] + cut)
        return [member for _, member in kept + cut]


def _hashable(key: Any) -> Any:
    """Return a pruned key as one that a dict takes. A tuple or a frozenset has become a list."""
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _members(value: Any) -> Iterator[tuple[Any, Any]] | None:
    """Return a container's (name, value) pairs, or None if the value isn't a container."""
    if isinstance(value, Mapping):
        return iter(value.items())
    # A pair may be a header's name and value.
    if isinstance(value, list | tuple) and len(value) == 2:
        return iter([("", value[0]), (value[0], value[1])])
    # In a command's arguments, an option names the item after it.
    if isinstance(value, list | tuple):
        return zip(chain([""], map(_option_name, value)), value, strict=False)
    if isinstance(value, set | frozenset):
        return (("", member) for member in value)
    return None


def _option_name(item: Any) -> str:
    return item if isinstance(item, str) and item.startswith("--") and "=" not in item else ""


def _is_secret(name: Any, value: Any) -> bool:
    if isinstance(name, bytes):
        name = name[:100].decode(errors="replace")
    if value is None or isinstance(value, bool) or not isinstance(name, str):
        return False
    return is_secret_name(name[:100]) and not (isinstance(value, int) and is_count_name(name))


def _secrets_in(values: Any) -> Iterator[str]:
    """Yield the text of each value that is stored under a secret name, at any depth."""
    waiting, room = deque([(values, False)]), 4 * _MAX_VALUES
    while waiting:  # a long list gets only part of the room, so that it hides nothing after it
        value, secret = waiting.popleft()
        for name, member in islice(_members(value) or (), room // 4):
            waiting.append((member, secret or _is_secret(name, member)))
            room -= 1
        if isinstance(value, bytes):
            value = value[:_MARGIN].decode(errors="replace")
        elif isinstance(value, int) and 0 < value < 10**40:
            value = str(int(value))
        if secret and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
            yield from (value, repr(value)[1:-1])


def _cut_off_in(text: str, secret: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each beginning of the secret that ends where the text was cut short."""
    head, begin = secret[:_SHORTEST_SECRET], 0
    for part in text.split("…"):
        start = part.find(head, max(len(part) - len(secret), 0))
        while start >= 0 and not secret.startswith(part[start:]):
            start = part.find(head, start + 1)
        if start >= 0:
            yield begin + start, begin + len(part)
        begin += len(part) + 1


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"
