"""`@task`: a function that can be sent to a worker."""

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine, Mapping
from datetime import timedelta
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from redis_tasks.app.application import current
from redis_tasks.config.options import (
    SEND_VALIDATORS,
    TASK_VALIDATORS,
    Options,
    SendOptions,
    TaskOptions,
    combine,
    read_options,
)
from redis_tasks.errors import ConfigurationError, InvalidArguments
from redis_tasks.serialization import signature_of
from redis_tasks.tasks.enqueue import Call, SendPlan, encode_plain
from redis_tasks.tasks.handle import Job
from redis_tasks.tasks.limits import check_key
from redis_tasks.tasks.registry import (
    Declaration,
    check_one_name,
    check_usable,
    held_by,
    own_function,
    register,
    registry,
)
from redis_tasks.tasks.signature import Signature
from redis_tasks.utils import validators

P = ParamSpec("P")
R = TypeVar("R")
Returned = TypeVar("Returned")

_SIMPLE = frozenset((str, int, float, bool, timedelta, type(None)))


class Task(Generic[P, Returned, R]):
    """A function that a worker can run. A plain call gives `Returned`, and a job gives `R`."""

    def __init__(self, function: Callable[P, Returned], options: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.is_coroutine_function = inspect.iscoroutinefunction(function)
        self.is_async = self.is_coroutine_function  # may change for a decorated `async def`
        self.name: str = options["name"]
        self.declared = options
        self.declaration = Declaration(function)
        self._static = False
        self._using: dict[str, Any] = {}
        self._plan: SendPlan | None = None
        self._signatures: dict[bool, Signature] = {}  # shared with the copies that `using` makes
        self.signature: Signature  # set with the plan

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Returned:
        return self.function(*args, **kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        """Python calls this for a task in a class's body, unless `@staticmethod` is above it."""
        # A decorator without `functools.wraps` has the method among its variables.
        inner = (value for value in held_by(self.function) if type(value) is FunctionType)
        for function in () if self._static else (self.function, *inner):
            is_its_own = getattr(function, "__qualname__", "") == f"{owner.__qualname__}.{name}"
            if is_its_own and _receiver(function):
                raise _method_error(function)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def delay(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Check the arguments and send the job."""
        plan = self.plan()
        return plan.send(self.signature.encode(args, kwargs, plan.room))

    async def adelay(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        return await self.prepare(*args, **kwargs).adelay()

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """Check the arguments now, to send the job later."""
        plan = self.plan()
        return Call(plan, self.signature.encode(args, kwargs, plan.room))

    def prepare_named(self, args: Mapping[str, Any]) -> Call[R]:
        plan = self.plan()
        return Call(plan, self.signature.encode_named(args, plan.room))

    def using(self, **options: Unpack[SendOptions]) -> Self:
        """A copy of the task that sends with these options."""
        make = _remembered_variant if _SIMPLE.issuperset(map(type, options.values())) else _variant
        variant: Self = make(self, **options)
        return variant

    def with_options(self, options: dict[str, Any]) -> Self:
        """`using`, for options that have been read already."""
        variant = object.__new__(type(self))
        vars(variant).update(vars(self), _using=self._using | options, _plan=None)
        for method in ("delay", "adelay"):  # the original may be patched by a test
            vars(variant).pop(method, None)
        combine(self.name, {**self.declared, **variant._using})
        return variant

    def plan(self) -> SendPlan:
        """Made on first use: at decoration, the settings and annotated classes may not exist."""
        integration, plan = current(), self._plan
        if self.declaration.is_temporary:
            check_usable(self)
        if plan is None or plan.settings is not integration.settings:
            validate = {**integration.settings.task_defaults, **self.declared}.get("validate", True)
            if validate not in self._signatures:
                self._signatures[validate] = Signature(self.name, self.function, validate)
            self.signature = self._signatures[validate]
            plan = SendPlan(integration, self.name, self._using, self)
            check_one_name(self, plan.options)  # TASK_DEFAULTS may have added limits
            self._plan = plan
        return plan


def _variant(original: Task[..., Any, Any], /, **options: Any) -> Any:
    return original.with_options(read_options(original.name, options, SEND_VALIDATORS))


# Making a variant and its plan takes longer than sending a job does.
_remembered_variant = functools.lru_cache(256, typed=True)(_variant)


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Task[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...


@overload
def task(
    function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
) -> Task[P, Coroutine[Any, Any, R], R]: ...
@overload
def task(function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R, R]: ...
@overload
def task(**options: Unpack[TaskOptions]) -> _Decorator: ...
def task(function: Any = None, /, **options: Any) -> Any:
    """Make a function a task. Works bare, or with options."""
    if function is None:
        return functools.partial(task, **options)
    if static := isinstance(function, staticmethod):
        function = function.__func__
    if isinstance(function, classmethod):
        raise _method_error(function.__func__)
    if not callable(function) or not hasattr(function, "__name__"):
        given = validators.shown(function)
        raise ConfigurationError(f"@task takes a function and keyword options, not {given}")
    name = f"{_module_name(function)}.{function.__name__}"
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigurationError(f"{name}: a generator can't be a task: calling it runs nothing")
    if not static and _receiver(own := own_function(function)) in ("self", "cls", "klass"):
        raise _method_error(own)
    options = options if "name" in map(str.lower, options) else {"name": name} | options
    declared = read_options(validators.shortened(name, 300), options, TASK_VALIDATORS)
    made: Task[..., Any, Any] = Task(function, declared)
    made._static = static
    register(made, _check(made))
    return made


def send(
    name: str, args: Mapping[str, Any] | None = None, **options: Unpack[SendOptions]
) -> Job[Any]:
    """Send a job by its task's name, with `using()`'s options. The task may live elsewhere."""
    try:
        name, args = validators.label(name), validators.mapping({} if args is None else args)
    except ValueError as error:
        raise InvalidArguments(f"send({validators.shown(name)}): {error}.") from None
    return prepare_by_name(name, args, read_options(name, options, SEND_VALIDATORS)).delay()


def prepare_by_name(name: str, args: Mapping[str, Any], options: dict[str, Any]) -> Call[Any]:
    if known := registry.get(name):
        return known.with_options(options).prepare_named(args)
    plan = SendPlan(current(), name, options)
    return Call(plan, encode_plain(name, args, plan.room))


def _check(made: Task[..., Any, Any]) -> Options:
    """Fail for options that make no sense together, or for this function."""
    options = combine(made.name, made.declared)
    try:
        try:
            options.check_complete()
        except ValueError:  # only now are the settings needed, which may not exist yet
            defaults = current().settings.task_defaults
            lacking = ("retries", "unique", "debounce", "rate_limit", "concurrency")
            given = {name: defaults[name] for name in lacking if name in defaults}
            combine(made.name, given | dict(made.declared)).check_complete()
        if options.key:
            check_key(options.key, made.function)
        if options.cron or options.every:
            _check_needs_no_arguments(signature_of(made.function))
    except ValueError as error:
        raise ConfigurationError(
            str(error) if isinstance(error, ConfigurationError) else f"{made.name}: {error}"
        ) from None
    return options


def _check_needs_no_arguments(signature: inspect.Signature) -> None:
    try:
        signature.bind()
    except TypeError as error:
        advice = "a scheduled task gets no arguments, unless SCHEDULE gives them"
        raise ValueError(f"{error}: {advice}") from None


def _receiver(function: Any) -> str | None:
    """The first parameter of a function that was written in a class and isn't bound."""
    outer = getattr(function, "__qualname__", "").rpartition(".")[0]
    written = inspect.unwrap(function, stop=inspect.ismethod)
    if not outer or outer.endswith(">") or not inspect.isfunction(written):
        return None
    return written.__code__.co_varnames[0] if written.__code__.co_argcount else None


def _method_error(function: Any) -> ConfigurationError:
    return ConfigurationError(
        f"{_module_name(function)}.{function.__qualname__}: a method can't be a task, because a "
        "job has no instance or class to call it on. Make it a @staticmethod or a plain function."
    )


def _module_name(function: Any) -> str:
    """A script's tasks get the name under which a worker will import it."""
    module = sys.modules.get(function.__module__)
    if function.__module__ not in ("__main__", "__mp_main__") or not hasattr(module, "__file__"):
        return str(function.__module__)
    spec = getattr(module, "__spec__", None)
    return str(spec.name if spec else Path(vars(module)["__file__"]).stem)
