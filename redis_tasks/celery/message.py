"""Stores a Celery message in a job, and reads it back.

With the JSON serializer, the job's `args` are the real arguments under their parameters' names, so
that the dashboard can show and mask them. With any other, they are only for show, and the body is
in the envelope. The envelope is the job's field `celery`.
"""

import inspect
from base64 import b64decode, b64encode
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from kombu import compression, serialization
from kombu.utils import json as kombu_json
from msgspec import Raw

from redis_tasks.protocol.message import JobMessage, encode
from redis_tasks.tasks.signature import show

_JSON = "application/json"
_NESTED = -1  # the arguments are {"args": [...], "kwargs": {...}}
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_check_json = msgspec.json.Decoder(Raw).decode
_decode_json = msgspec.json.Decoder().decode


class Envelope(NamedTuple):
    """All of a message but its arguments. It is stored as a JSON array, so only append fields."""

    headers: dict[str, Any]
    properties: dict[str, Any]
    delivery_info: dict[str, Any]
    sent_at: float  # seconds since 1970
    embed: dict[str, Any] | None  # the callbacks, chain and chord, unless they are in `body`
    positional: int  # how many of the job's `args` are positional, or _NESTED
    body: list[str] | None = None  # the content type, the encoding and base 64, if it isn't JSON


class Message(NamedTuple):
    """A decoded message. It has the attributes that Celery's `Request` reads from kombu's."""

    headers: dict[str, Any]
    properties: dict[str, Any]
    delivery_info: dict[str, Any]
    body: tuple[Any, Any, Any]  # args, kwargs and embed

    @property
    def payload(self) -> tuple[Any, Any, Any]:
        return self.body


def dump(
    message: Message, task: Any, serializer: str, compressor: str | None, sent_at: float
) -> tuple[Raw, Raw]:
    """Return a job's `args` and `celery` fields. `task` is None if it isn't imported here."""
    headers, properties, delivery_info, (args, kwargs, embed) = message
    # A sender that gives its own reprs wants to keep the arguments out of sight.
    is_secret = "argsrepr" in properties or "kwargsrepr" in properties
    if serializer == "json" and not (compressor or is_secret):
        names = _parameter_names(task)[: len(args)] if task else ()
        if len(names) == len(args) and kwargs.keys().isdisjoint(names):
            named, positional = {**dict(zip(names, args, strict=True)), **kwargs}, len(args)
        else:
            named, positional = {"args": args, "kwargs": kwargs}, _NESTED
        envelope = Envelope(headers, properties, delivery_info, sent_at, embed, positional)
        text = serialization.dumps(named, "json")[2]
        with suppress(ValueError, TypeError, RecursionError):  # Python's JSON may hold NaN
            return _check_json(text), _check_json(_dump_envelope(envelope, embed))
    content_type, encoding, data = serialization.dumps(message.body, serializer)
    data = data.encode() if isinstance(data, str) else data
    if compressor:
        data, headers["compression"] = compression.compress(data, compressor)
    body = [content_type, encoding, b64encode(data).decode()]
    envelope = Envelope(headers, properties, delivery_info, sent_at, None, _NESTED, body)
    shown = {"args": headers.get("argsrepr"), "kwargs": headers.get("kwargsrepr")}
    return _check_json(encode(shown)), _check_json(kombu_json.dumps(envelope))


def _dump_envelope(envelope: Envelope, embed: dict[str, Any]) -> Any:
    if any(embed.values()):  # a signature holds arguments, which the app's serializer must encode
        return serialization.dumps(envelope, "json")[2]
    return kombu_json.dumps(envelope)


def load_envelope(job: JobMessage) -> Envelope:
    """Return the job's envelope. A job from `send()` or the command line gets a new one."""
    if not job.celery:
        headers = {"id": job.id, "task": job.task, "root_id": job.id, "retries": 0}
        return Envelope(headers, {}, {}, job.at / 1000, None, 0)
    text = bytes(job.celery)
    has_callbacks = b'"subtask_type"' in text
    if has_callbacks:
        fields = serialization.loads(text, _JSON, "utf-8", accept=[_JSON])
    else:
        fields = kombu_json.loads(text) if b'"__type__"' in text else _decode_json(text)
    return Envelope(*fields[: len(Envelope._fields)])


def load(job: JobMessage, envelope: Envelope, accept: Collection[str]) -> Message:
    """Decode the arguments. kombu raises if their content type isn't among those to `accept`."""
    if envelope.body:
        content_type, encoding, data = (
            envelope.body[0],
            envelope.body[1],
            b64decode(envelope.body[2]),
        )
        if method := envelope.headers.get("compression"):
            data = compression.decompress(data, method)
        body = tuple(serialization.loads(data, content_type, encoding, accept=accept))
    elif not job.celery:
        body = [], show(job.args), None
    else:
        named = serialization.loads(bytes(job.args), _JSON, "utf-8", accept=accept)
        if envelope.positional == _NESTED:
            body = named["args"], named["kwargs"], envelope.embed
        else:
            args = [named.pop(name) for name in list(named)[: envelope.positional]]
            body = args, named, envelope.embed
    return Message(envelope.headers, envelope.properties, envelope.delivery_info, body)


@lru_cache(4096)
def _parameter_names(task: Any) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(task.run).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(parameter.name for parameter in parameters if parameter.kind in _POSITIONAL)
