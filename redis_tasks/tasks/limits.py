"""`unique`, `debounce`, `rate_limit` and `concurrency`: which jobs count as one another's kind."""

import re
from collections.abc import Callable
from hashlib import blake2b
from inspect import Parameter
from string import Formatter
from typing import TYPE_CHECKING, Any

import msgspec

from redis_tasks.config.options import Options
from redis_tasks.errors import ConfigurationError, InvalidArguments
from redis_tasks.protocol.message import Limiter
from redis_tasks.serialization import signature_of
from redis_tasks.serialization.equality import strict_equal
from redis_tasks.utils import validators

if TYPE_CHECKING:
    from redis_tasks.tasks.decorator import Task

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Limits:
    def __init__(self, task: "Task[..., Any, Any]", options: Options) -> None:
        self._name, self._signature, self._options = task.name, task.signature, options
        parameters = signature_of(task.function).parameters.values()
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._spare = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), "")
        self._limiter = None
        if options.is_limited:
            rate, seconds = options.rate_limit or (None, 0)
            self._limiter = Limiter(
                task.name, options.concurrency, rate, round(seconds * 1000) or None
            )

    def scope(self, args: bytes) -> dict[str, Any]:
        """The fields of `JobControl` for a job with these arguments."""
        limiter, unique = self._limiter, None
        if self._options.key:
            unique = self._digest(self._format(self._options.key, args))
            limiter = limiter and msgspec.structs.replace(limiter, name=f"{limiter.name}:{unique}")
        elif self._options.merges:
            unique = self._digest(self._canonical(args))
        return {"limiter": limiter, "unique": unique if self._options.merges else None}

    def _format(self, key: str, args: bytes) -> bytes:
        given = self._signature.load(args)
        try:
            text = key.format_map(self._defaults | given.get(self._spare, {}) | given)
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            reason = validators.shortened(f"{type(error).__name__}: {error}", 300)
            raise InvalidArguments(
                f"{self._name}(): can't fill in key={key!r}: {reason}."
            ) from error  # it may come from the app's own property or `__format__`
        return text.encode(errors="surrogatepass")

    def _canonical(self, args: bytes) -> bytes:
        """The same for two calls that differ only in order, or in spelling out a default."""
        wire = msgspec.json.decode(args)
        if named := self._defaults.keys() & wire.keys():
            given = self._signature.load(args)
            for name in named:
                if strict_equal(self._defaults[name], given[name]):
                    del wire[name]
        return _encode_sorted(wire)

    def _digest(self, text: bytes) -> str:
        """Arguments may be long, or secret."""
        return blake2b(b"%b\0%b" % (self._name.encode(), text), digest_size=12).hexdigest()


def limits_for(
    name: str, options: Options, usual_queue: str, task: "Task[..., Any, Any] | None"
) -> Limits | None:
    try:
        if not (task and (options.merges or options.is_limited)):
            if options.key:
                raise ValueError(
                    "key needs a task with unique, debounce, rate_limit or concurrency"
                )
            return None
        if options.is_limited and options.queue != usual_queue:
            raise ValueError(
                f"its limits are kept in queue {usual_queue!r}, "
                f"so one can't be sent to {options.queue!r}"
            )
        if options.key:
            check_key(options.key, task.function)
    except ValueError as error:
        raise ConfigurationError(f"{name}: {error}") from None
    return Limits(task, options)


def check_key(key: str, function: Callable[..., Any]) -> None:
    parameters = signature_of(function).parameters
    takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values())
    try:
        fields = [field for _, field, _, _ in Formatter().parse(key) if field is not None]
    except ValueError as error:
        raise ValueError(f"key: {key!r} isn't a format: {error}") from None
    for field in fields:
        name = re.split(r"[.\[]", field)[0]
        if name not in parameters and not (takes_any and name.isidentifier()):
            hint = validators.suggestion(name, parameters)
            raise ValueError(f"key: {{{field}}} names no parameter.{hint}")
