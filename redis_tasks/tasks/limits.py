"""Works out a job's unique key and limiter from its task's options and its arguments."""

import re
from collections.abc import Callable
from hashlib import blake2b
from inspect import Parameter
from string import Formatter
from typing import Any

import msgspec
from msgspec.structs import replace

from redis_tasks.app.application import current_app
from redis_tasks.config.options import KEY_USERS, Limit, Options
from redis_tasks.errors import ConfigurationError, InvalidArguments
from redis_tasks.protocol.message import Limiter
from redis_tasks.serialization import signature_of
from redis_tasks.serialization.equality import strict_equal
from redis_tasks.tasks.registry import registry
from redis_tasks.tasks.spec import ResolvedTask, TaskSpec
from redis_tasks.utils import validators

_BATCH_WAIT = 1.0
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Limits:
    """Applies the options that merge one task's jobs, or make them wait their turn."""

    def __init__(self, task: ResolvedTask, options: Options) -> None:
        self._name, self._signature, self._options = task.name, task.signature, options
        parameters = task.signature.parameters.values()
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._var_keyword = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), "")
        self._own = _limiter(task.name, options)
        self._shared = [(_limiter(f"limit:{it.name}", it), it.key) for it in options.limits]

    def control_fields(self, args: bytes, tenant: str | None = None) -> dict[str, Any]:
        """Return the fields of `JobControl` for a job with these arguments."""
        options, key, unique = self._options, None, None
        if options.key:
            key = unique = digest(self._name, self._fill_in(options.key, args))
        elif options.merges:
            unique = digest(self._name, self._canonical(args))
        if unique and tenant:  # the jobs of two tenants share a limiter, but are never merged
            unique = digest(self._name, f"{unique}:{tenant}".encode())
        if options.batch and tenant:  # a batch runs in one tenant
            key = digest(self._name, f"{key}:{tenant}".encode())
        limiter = self._limiter_for(key, args) if options.is_limited else None
        return {"limiter": limiter, "unique": unique if options.merges else None}

    def _limiter_for(self, key: str | None, args: bytes) -> Limiter:
        options, name = self._options, f"{self._name}:{key}" if key else self._name
        if options.batch:
            wait = _BATCH_WAIT if options.batch_wait is None else options.batch_wait
            return Limiter(name, batch=options.batch, linger=round(wait * 1000))
        if not (options.limits or options.ordered):
            return replace(self._own, name=name, fair=options.fair)
        parts = [
            replace(it, name=f"{it.name}:{digest(it.name, self._fill_in(by, args))}") if by else it
            for it, by in self._shared
        ]
        if options.rate_limit or (options.concurrency and not options.ordered):
            parts.append(replace(self._own, name=f"{name}:own"))
        if options.ordered:
            return Limiter(name, 1, ordered=True, fair=options.fair, parts=tuple(parts))
        # Jobs that need other permits have another waitlist, so that neither holds the other up.
        needs = digest(name, " ".join(part.name for part in parts).encode())
        return Limiter(f"{self._name}:{needs}", fair=options.fair, parts=tuple(parts))

    def _fill_in(self, key: str, args: bytes) -> bytes:
        given = self._signature.load(args)
        try:
            text = key.format_map(self._defaults | given.get(self._var_keyword, {}) | given)
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            reason = validators.shortened(f"{type(error).__name__}: {error}", 300)
            raise InvalidArguments(
                f"{self._name}(): can't fill in key={key!r}: {reason}."
            ) from error  # the cause may be in the app's own property or `__format__`
        return text.encode(errors="surrogatepass")

    def _canonical(self, args: bytes) -> bytes:
        """Encode the arguments so that their order, or spelling out a default, doesn't matter."""
        wire = msgspec.json.decode(args)
        if named := self._defaults.keys() & wire.keys():
            given = self._signature.load(args)
            for name in named:
                if strict_equal(self._defaults[name], given[name]):
                    del wire[name]
        return _encode_sorted(wire)


def _limiter(name: str, given: Options | Limit) -> Limiter:
    rate, seconds = given.rate_limit or (None, 0)
    return Limiter(name, given.concurrency, rate, round(seconds * 1000) or None)


def digest(task: str, text: bytes) -> str:
    """Hash the text for use in a Redis key, since arguments may be long or secret."""
    return blake2b(b"%b\0%b" % (task.encode(), text), digest_size=12).hexdigest()


def limits_for(name: str, options: Options, task: ResolvedTask | None) -> Limits | None:
    """Return the limits for sends with these options. `task` is None if it isn't imported here."""
    try:
        if options.key and not (task and options.uses_key):
            raise ValueError(f"key needs a task with {KEY_USERS}")
        if not (task and (options.merges or options.is_limited)):
            return None
        if options.is_limited and options.queue != task.options.queue:
            raise ValueError(
                f"its limits are kept in queue {task.options.queue!r}, "
                f"so one can't be sent to {options.queue!r}"
            )
        if options.key:
            check_key(options.key, task.spec.function)
    except ValueError as error:
        raise ConfigurationError(f"{name}: {error}") from None
    return Limits(task, options)


def check_key(key: str, function: Callable[..., Any]) -> None:
    """Raise ValueError unless `key` is a format whose fields are parameters of the function."""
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


def check_shared(spec: TaskSpec, limit: Limit) -> None:
    """Raise ValueError unless the limit fits the task, and the other tasks that share it."""
    if limit.key:
        check_key(limit.key, spec.function)
    for other in list(registry.values()):
        for theirs in other.declared.get("limits", ()) if other.name != spec.name else ():
            if theirs.name == limit.name and theirs.terms != limit.terms:
                raise ValueError(f"{other.name} has a different limit named {limit.name!r}")
            if theirs.name == limit.name and not _share_a_queue(spec, other):
                raise ValueError(
                    f"it shares the limit {limit.name!r} with {other.name}, so it needs that "
                    "task's queue"
                )


def _share_a_queue(*specs: TaskSpec) -> bool:
    queues = {spec.declared.get("queue") for spec in specs}
    if len(queues) > 1 and None in queues:  # the settings may not exist yet, so they are read last
        return current_app().settings.task_defaults.get("queue", "default") in queues
    return len(queues) == 1
