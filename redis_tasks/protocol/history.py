"""Defines the history of ended jobs. One entry holds the jobs that one exchange has ended."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from redis_tasks.protocol.message import NO_CELERY, NO_HISTORY, Error, JobMessage, decode, encode
from redis_tasks.utils.chunks import chunked

MAX_BYTES = 32 * 1024 * 1024  # of one queue's history; lib/history.lua has it too
MAX_BODY = 2048  # a larger job is kept with its arguments cut short
_MAX_ENTRY = 128 * 1024
_MAX_VALUES, _MIN_VALUE, _MAX_DEPTH = 50, 100, 4
_LONGEST_ESCAPE = 12  # characters, in a surrogate pair
_split = msgspec.json.Decoder(dict[str, Raw]).decode


class Ending(Struct, omit_defaults=True):
    """What the history says about a job, besides its body. A plain success needs none."""

    state: str = "succeeded"  # or "cancelled", "failed" or "deleted"
    error: Error | None = None
    progress: str = ""  # the last report, as JSON
    shortened: bool = False


class Entry(Struct, omit_defaults=True):
    """The stored form of an entry. Its time is that of its id in the stream."""

    worker: str
    jobs: Raw  # a list of bodies
    microseconds: list[int]  # how long each one ran, or 0 if it didn't
    endings: dict[int, Ending] = {}  # by position


class LastRun(Struct, omit_defaults=True):
    """How a schedule's latest job has ended."""

    job_id: str
    at: int
    state: str
    error: str = ""


def write_entries(
    worker: str, bodies: list[bytes], microseconds: list[int], endings: dict[int, Ending]
) -> list[int | bytes]:
    """Return the number of jobs and the encoded form of each entry that these jobs need."""
    if max(map(len, bodies)) > MAX_BODY:
        for position, body in enumerate(bodies):
            if len(body) > MAX_BODY and not endings.get(position, Ending()).shortened:
                bodies[position] = shorten(decode(body), position, endings)
    if len(whole := _entry(worker, bodies, microseconds, endings)) <= _MAX_ENTRY:
        return [len(bodies), whole]
    entries: list[int | bytes] = []
    sizes = [len(body) for body in bodies]
    for position, ending in endings.items():
        sizes[position] += len(encode(ending))
    for part in chunked(enumerate(sizes), len(sizes), _MAX_ENTRY):
        span = slice(part[0], part[-1] + 1)
        theirs = {position - part[0]: endings[position] for position in part if position in endings}
        entries += len(part), _entry(worker, bodies[span], microseconds[span], theirs)
    return entries


def shorten(
    job: JobMessage, position: int, endings: dict[int, Ending], detached: bytes | None = None
) -> bytes:
    """Return a small form of the job. If its arguments or `meta` are cut, its ending says so.

    `detached` is the job's arguments as bytes, if they were stored beside it.
    """
    abridged = detached and _without_long_strings(detached)
    args, meta = _cut(abridged or job.args, MAX_BODY), _cut(job.meta, MAX_BODY // 4)
    if args is not job.args or meta is not job.meta:
        ending = endings.setdefault(position, Ending())
        ending.shortened = True
        if job.history or ending.error or ending.progress:
            job = _with_secrets_masked(job, ending)
    return encode(replace(job, args=args, meta=meta, celery=NO_CELERY, carried=None, detached=0))


def _entry(
    worker: str, bodies: Sequence[bytes], microseconds: list[int], endings: dict[int, Ending]
) -> bytes:
    return encode(Entry(worker, Raw(b"[%b]" % b",".join(bodies)), microseconds, endings))


def _with_secrets_masked(job: JobMessage, ending: Ending) -> JobMessage:
    """Mask the texts that may quote an argument. A reader won't have the arguments to do that."""
    from redis_tasks.utils.masking import Mask  # slow to import

    try:
        mask = Mask(msgspec.json.decode(job.args), msgspec.json.decode(job.meta)).text
    except (ValueError, RecursionError):
        mask = Mask().text
    if ending.error:
        ending.error = replace(ending.error, message=mask(ending.error.message))
    if ending.progress:
        *numbers, message = msgspec.json.decode(ending.progress)
        ending.progress = encode([*numbers, mask(message)]).decode()
    past = job.history or NO_HISTORY
    errors = tuple(replace(each, message=mask(each.message)) for each in past.errors)
    events = tuple(replace(each, detail=mask(each.detail)) for each in past.events)
    return replace(job, history=replace(past, errors=errors, events=events))


def _without_long_strings(text: bytes) -> Raw | None:
    """Drop the ends of the first long strings in JSON, since finding a quote beats parsing."""
    kept, done, closing = [], 0, -1
    for _ in range(4 * _MAX_VALUES):
        opening = text.find(b'"', closing + 1)
        closing = text.find(b'"', opening + 1)
        if opening < 0 or text[closing - 1 : closing] == b"\\":  # that quote may be escaped
            break
        end = opening + 2 * MAX_BODY
        if end < closing and b"\\" not in text[end - 6 : end]:  # don't cut an escape in two
            kept.append(text[done:end])
            done = closing
    return Raw(b"".join([*kept, text[done:]])) if kept else None


def _cut(named: Raw, room: int, depth: int = 1) -> Raw:
    """Cut the longest values of a JSON object short, so that a short id beside them stays whole."""
    if len(named) <= room:
        return named
    values: Mapping[str, Raw] = {}
    with suppress(ValueError):
        values = _split(named)
    kept: dict[str, Raw | str] = {}
    # The values that must be cut in any case keep their order.
    shortest = sorted(values.items(), key=lambda pair: min(len(pair[1]), MAX_BODY))[:_MAX_VALUES]
    for number, (name, value) in enumerate(shortest):
        share = max(room // (len(shortest) - number), _MIN_VALUE)
        room -= min(len(value), share)
        kept[name] = value if len(value) <= share else _short_form(value, share, depth)
    return Raw(encode({name[:_MIN_VALUE]: kept[name] for name in values if name in kept}))


def _short_form(value: Raw, length: int, depth: int) -> Raw | str:
    """Return an object with its long values cut, or else the beginning of the value as text."""
    text = bytes(memoryview(value)[:length]).decode(errors="ignore")
    is_object = text.startswith("{") and not text.startswith('{"$')  # a tag's value must stay whole
    if is_object and depth < _MAX_DEPTH and len(cut := _cut(value, length, depth + 1)) < 2 * length:
        return cut
    for dropped in range(_LONGEST_ESCAPE) if text.startswith('"') else ():
        with suppress(ValueError):  # the cut may have fallen inside an escape
            return msgspec.json.decode(f'{text[: len(text) - dropped]}"', type=str) + "…"
    return text + "…"
