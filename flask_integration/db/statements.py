"""Tells from a statement's text what it does to its transaction."""

import re
from enum import Enum, auto
from functools import lru_cache

_FIRST_WORD = re.compile(r"(?:[\s(]|--[^\n]*|/\*.*?\*/)*+(\w*)", re.DOTALL)
_WRITING_WORDS = {
    *("insert", "update", "delete", "merge", "replace", "upsert", "copy", "load", "truncate"),
    *("create", "alter", "drop", "rename", "grant", "revoke", "refresh", "comment"),
    *("call", "exec", "execute", "do"),  # a procedure is taken to write
}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*""")
_WRITES = re.compile(r"\b(insert\s+into|update\s+\S+.*?\sset|delete\s+from|merge\s+into)\b", re.S)
_CREATES = re.compile(r"\sinto\s+[^@\s]")  # this is SELECT INTO, but not for MySQL's variables
_LOCKS = re.compile(
    r"\bfor\s+(no\s+key\s+|key\s+)?(update|share)\b|\bshare\s+mode\b|advisory_xact_lock|\bupdlock\b"
)
_LONGEST_CACHED = 10_000


class Effect(Enum):
    READS = auto()
    UNKNOWN = auto()  # such as PRAGMA or SET
    LOCKS = auto()
    WRITES = auto()


def effect_of(statement: str) -> Effect:
    return (_cached if len(statement) <= _LONGEST_CACHED else _classify)(statement)


def _classify(statement: str) -> Effect:
    match = _FIRST_WORD.match(statement)
    word = match[1].lower() if match else ""
    if word in _WRITING_WORDS:
        return Effect.WRITES
    if word not in ("select", "with"):
        return Effect.LOCKS if word == "lock" else Effect.UNKNOWN
    text = _QUOTED.sub("x", statement).lower()
    if (word == "with" and _WRITES.search(text)) or _CREATES.search(text):
        return Effect.WRITES
    return Effect.LOCKS if _LOCKS.search(text) else Effect.READS


_cached = lru_cache(512)(_classify)
