"""Decides whether a job has the text that an operator has typed."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from redis_tasks.broker.job_sets import StoredJob, Words
from redis_tasks.protocol.message import Error
from redis_tasks.tasks.signature import show

_NAME_AND_VALUE = re.compile(r"""["']?(\w+)["']?\s*[=:]\s*["']?(.*?)["']?,?""", re.DOTALL)
_TERM = re.compile(r"""["']?\b(\w+)["']?\s*[=:]\s*("[^"]*"|'[^']*'|[^\s,]+),?|(\S+)""")
_PUNCTUATION = "#\"',"


def is_found(search: str, stored: StoredJob, errors: Iterable[Error]) -> bool:
    """Return whether the job has each word, and for each `name=value` exactly that argument.

    `search` is in lower case.
    """
    job, values = stored.job, list(_values(show(stored.job.args)))
    parts = [stored.id, job.celery_id, job.task, *(part for pair in values for part in pair)]
    parts += (f"{error.type}: {error.message}\n{error.traceback}" for error in errors)
    text = "\n".join(parts).lower()
    if search in text:
        return True
    pairs = {(name.lower(), value.lower()) for name, value in values}
    if (whole := _NAME_AND_VALUE.fullmatch(search)) and whole.groups() in pairs:
        return True  # the value may have spaces
    return all(
        (name, value.strip(_PUNCTUATION)) in pairs
        if name
        else (word.strip(_PUNCTUATION) or word) in text
        for name, value, word in _TERM.findall(search)
    )


def words_in(text: str) -> Words:
    """Return the parts of the text that every match has in its stored form, longest first."""
    words = set(re.findall(rb"[a-z0-9_]+", text.lower().encode(errors="replace"))) - {b"none"}
    return sorted(words, key=len, reverse=True)[:8]


def _values(arguments: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each value at any depth as text, with the nearest name above it."""
    pending: list[tuple[object, Any]] = list(arguments.items())
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            yield str(name), ""
            pending += value.items()
        elif isinstance(value, list | tuple | set | frozenset):
            pending += ((name, member) for member in value)
        elif not (isinstance(value, int) and value.bit_length() > 10_000):  # `str` would refuse it
            yield str(name), str(value)
