"""Binds and checks a task's arguments when sending, and rebuilds them when running."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import Parameter
from typing import Annotated, Any, Optional, get_args, get_origin

import msgspec
from msgspec.structs import asdict, astuple

from redis_tasks.config.options import SEND_VALIDATORS
from redis_tasks.errors import InvalidArguments
from redis_tasks.serialization import (
    SerializationError,
    SizeLimit,
    codec_for,
    is_json_shaped,
    pack,
    resolve,
    signature_of,
    unpack,
)
from redis_tasks.serialization.equality import strict_equal
from redis_tasks.serialization.tags import MAX_BARE
from redis_tasks.serialization.typed import UNIONS
from redis_tasks.utils.validators import shortened

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_BARE = (int, str, bool, type(None))  # JSON takes these as they are
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_MAX_SHAPES = 64
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class Signature:
    """Encodes and decodes the arguments of one task.

    Arguments are stored by parameter name, with `*args` as a list and `**kwargs` as a dict. With
    `of_item`, the function takes a batch, and a call gives one of its items and has no result.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], validate: bool, of_item: bool = False
    ) -> None:
        self._name = name
        self._signature = signature_of(function)
        self.parameters = self._signature.parameters
        namespace = getattr(inspect.unwrap(function), "__globals__", {})

        def hint(annotation: Any) -> Any:
            checked = validate and annotation is not Parameter.empty
            return resolve(annotation, namespace) if checked else Any

        self.result = codec_for(hint(self._signature.return_annotation))
        self._hints = {p.name: _widen(p, hint(p.annotation)) for p in self.parameters.values()}
        if of_item:
            self.result = codec_for(Any)
            self._hints = {name: _item_of(each) for name, each in self._hints.items()}
        self._codecs = {name: codec_for(hint) for name, hint in self._hints.items()}
        self._positional_only = [p for p in self.parameters.values() if p.kind is p.POSITIONAL_ONLY]
        self._by_keyword = any(p.kind is p.KEYWORD_ONLY for p in self.parameters.values())
        # A decorator may supply any argument, so with `validate=False` any may be absent.
        self._partial = not validate and hasattr(function, "__wrapped__")
        # The fast decoder fills in defaults. Skip it for a decorated function, because a decorator
        # may treat a default differently from a value that was passed.
        self._decoder = None if hasattr(function, "__wrapped__") else self._compile_decoder()
        # This caches the shapes of calls that need no conversion. It maps a call's types and
        # keywords to its parameter names and the positions of its strings.
        self._bare_shapes: dict[tuple[Any, ...], tuple[tuple[str, ...], list[int]]] = {}

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any], limit: int) -> bytes:
        """Check a call's arguments and return them as JSON of at most `limit` bytes."""
        given = (*args, *kwargs.values()) if kwargs else args
        shape = (*map(type, given), *kwargs)
        if cached := self._bare_shapes.get(shape):
            names, string_positions = cached
            try:
                for position in string_positions:
                    if len(given[position]) > limit:
                        raise ValueError
                encoded = _encode(dict(zip(names, given)))  # noqa: B905
                if (size := len(encoded)) <= limit and (size < MAX_BARE or _no_huge_int(given)):
                    return encoded
            except ValueError:  # a huge value or a lone surrogate
                pass
        bound = self._bind(args, kwargs)
        encoded = encode_values(self._name, bound, limit, self._dump)
        self._cache_shape(shape, (*list(self.parameters)[: len(args)], *kwargs), bound)
        return encoded

    def encode_named(self, given: Mapping[str, Any], limit: int) -> bytes:
        """Encode arguments given by name. As on a worker, plain JSON may stand for rich types."""

        def dump(name: str, value: Any, size_limit: SizeLimit) -> Any:
            if name in self._codecs:
                with suppress(SerializationError):
                    return self._codecs[name].dump(value, size_limit)
            return pack(value, SizeLimit(limit))

        loaded = self.load(encode_values(self._name, given, limit, dump))
        return self.encode(*self._arrange(loaded), limit)

    def decode(self, encoded: msgspec.Raw, tagged: bool = True) -> Arguments:
        """Return the call's args and kwargs. `tagged=False` allows the fast decoder."""
        if self._decoder and not tagged:
            try:
                values = self._decoder(encoded)
                return ((), asdict(values)) if self._by_keyword else (astuple(values), {})
            except (ValueError, RecursionError):
                pass  # the slow path below explains the error, or accepts the value
        return self._arrange(self.load(encoded))

    def load(self, encoded: msgspec.Raw | bytes) -> dict[str, Any]:
        """Return the decoded arguments by parameter name."""
        name = ""
        try:
            given = _decode(encoded)
            for name in given:
                if name not in self._codecs:
                    return self._load_extra_keywords(given)
            for name, wire in given.items():
                given[name] = self._codecs[name].load(wire)
        except (SerializationError, ValueError, TypeError, LookupError, RecursionError) as error:
            raise _invalid(self._name, name, error) from None
        return given

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        skipped = self._positional_only[len(args) :]
        if skipped and skipped[0].default is not Parameter.empty:
            # Pass the defaults, or `bind` would give these parameters a keyword's value.
            args += tuple(p.default for p in skipped)
        try:
            bind = self._signature.bind_partial if self._partial else self._signature.bind
            return bind(*args, **kwargs).arguments
        except TypeError as error:
            options = kwargs.keys() & SEND_VALIDATORS.keys() - self.parameters.keys()
            hint = f" Options go first: using({min(options)}=...).delay(...)." if options else ""
            reason = shortened(str(error), 300)  # the error may quote a keyword of any length
            raise InvalidArguments(f"{self._name}(): {reason}.{hint}") from None

    def _load_extra_keywords(self, given: dict[str, Any]) -> dict[str, Any]:
        """Load arguments, moving unknown names into `**kwargs`.

        A sender that can't see the signature puts such keywords beside the other arguments.
        """
        extra = {name: given.pop(name) for name in list(given) if name not in self._codecs}
        for parameter in self.parameters.values():
            if parameter.kind is Parameter.VAR_KEYWORD:
                given[parameter.name] = {**given.get(parameter.name, {}), **extra}
                return self.load(_encode(given))
        raise SerializationError("no such parameter")

    def _arrange(self, given: dict[str, Any]) -> Arguments:
        """Turn arguments by name into args and kwargs. Raise if a required one is missing."""
        for parameter in self.parameters.values():
            if parameter.name in given or parameter.kind in _VARIADIC:
                continue
            if parameter.default is Parameter.empty:
                if self._partial:
                    continue
                raise InvalidArguments(f"{self._name}({parameter.name}): the argument is missing.")
            if parameter.kind is Parameter.POSITIONAL_ONLY or self._has_varargs(parameter, given):
                given[parameter.name] = parameter.default
        bound = inspect.BoundArguments(self._signature, given)
        return bound.args, bound.kwargs

    def _has_varargs(self, parameter: Parameter, given: dict[str, Any]) -> bool:
        """Return whether `*args` follow this parameter, so that it can't be skipped."""
        return parameter.kind in _POSITIONAL and any(
            p.kind is Parameter.VAR_POSITIONAL and p.name in given for p in self.parameters.values()
        )

    def _dump(self, name: str, value: Any, size_limit: SizeLimit) -> Any:
        parameter = self.parameters[name]
        if parameter.kind is Parameter.VAR_POSITIONAL:
            value = list(value)
        size_limit.depth = -1 if parameter.kind in _VARIADIC else 0
        try:
            return self._codecs[name].dump(value, size_limit)
        except SerializationError:
            if value is parameter.default or strict_equal(parameter.default, value):
                return Parameter.empty  # leave the value out: the worker has the default too
            raise

    def _cache_shape(self, shape: tuple[Any, ...], names: tuple[str, ...], bound: Any) -> None:
        """Let later calls of this shape take the fast path, if no argument needs conversion."""
        if len(self._bare_shapes) < _MAX_SHAPES and tuple(bound) == names:
            kinds = zip(names, shape, strict=False)
            if all(self._takes_bare(name, kind) for name, kind in kinds):
                self._bare_shapes[shape] = names, [i for i, kind in enumerate(shape) if kind is str]

    def _takes_bare(self, name: str, kind: type) -> bool:
        if kind not in _BARE or self.parameters[name].kind in _VARIADIC:
            return False
        hint = self._hints[name]
        return hint in (Any, kind) or (get_origin(hint) in UNIONS and kind in get_args(hint))

    def _compile_decoder(self) -> Callable[[Any], Any] | None:
        """Return a fast msgspec decoder for the arguments, or None if they need the codecs."""
        kinds = {parameter.kind for parameter in self.parameters.values()}
        if kinds & {*_VARIADIC} or (self._by_keyword and Parameter.POSITIONAL_ONLY in kinds):
            return None
        if not all(map(is_json_shaped, self._hints.values())):
            return None
        fields = [(p.name, self._hints[p.name], _default(p)) for p in self.parameters.values()]
        struct = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        return msgspec.json.Decoder(struct).decode


def encode_values(
    task: str, values: Mapping[str, Any], limit: int, dump: Callable[[str, Any, SizeLimit], Any]
) -> bytes:
    """Encode named values as a JSON object, or raise InvalidArguments naming the bad one."""
    size_limit, dumped, name = SizeLimit(limit), {}, ""
    try:
        for name, value in values.items():
            if (wire := dump(name, value, size_limit)) is not Parameter.empty:
                dumped[name] = wire
        name = ", ".join(dumped)
        encoded = _encode(dumped)
        SizeLimit(limit).spend(len(encoded))
    except (SerializationError, UnicodeError, RecursionError) as error:
        raise _invalid(task, name, error) from None
    return encoded


def _invalid(task: str, name: str, error: Exception) -> InvalidArguments:
    path = getattr(error, "path", "")[:120]
    reason = {
        UnicodeEncodeError: "expected text, got a str with a lone surrogate",
        RecursionError: "nested too deeply",
    }.get(type(error), error)
    return InvalidArguments(f"{task}({name:.80}{path}): {reason}.")


def _no_huge_int(values: tuple[Any, ...]) -> bool:
    return not any(type(value) is int and value.bit_length() > 64 for value in values)


def _item_of(hint: Any) -> Any:
    """Return the type of the items of a list, or Any if the annotation doesn't give one."""
    if get_origin(hint) is Annotated:
        return _item_of(get_args(hint)[0])
    return next(iter(get_args(hint)), Any)


def _widen(parameter: Parameter, hint: Any) -> Any:
    """Return the type that is stored for a parameter, given its kind and a default of None."""
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return list[hint]
    if parameter.kind is Parameter.VAR_KEYWORD:
        return dict[str, hint]
    return Optional[hint] if parameter.default is None and hint is not Any else hint  # noqa: UP045


def _default(parameter: Parameter) -> Any:
    if parameter.default is Parameter.empty:
        return msgspec.NODEFAULT
    return msgspec.field(default_factory=lambda: parameter.default)


def show(encoded: msgspec.Raw | bytes) -> dict[str, Any]:
    """Decode arguments or `meta` without a signature. Bad input comes back as "unreadable"."""
    try:
        given = _decode(encoded)
        tagged = b'"$' in bytes(encoded)
        return {name: unpack(wire) for name, wire in given.items()} if tagged else given
    except (SerializationError, ValueError, RecursionError):
        return {"unreadable": bytes(encoded)[:1000].decode(errors="replace")}
