"""`@task`: a function that can be sent to a worker."""

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine, Mapping
from datetime import timedelta
from pathlib import Path
from types import FunctionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    Unpack,
    get_origin,
    overload,
)

from redis_tasks.app.application import current_app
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
from redis_tasks.tasks.declaration import closure_values, own_function
from redis_tasks.tasks.enqueue import Call, SendPlan, prepare_by_name
from redis_tasks.tasks.handle import Job
from redis_tasks.tasks.limits import check_key, check_shared
from redis_tasks.tasks.registry import check_still_registered, register
from redis_tasks.tasks.spec import TaskSpec
from redis_tasks.utils import validators

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
Returned = TypeVar("Returned")

_SIMPLE = frozenset((str, int, float, bool, timedelta, type(None)))


class Task(Generic[P, Returned, R]):
    """A function that a worker can run. A plain call returns `Returned`, and a job returns `R`."""

    def __init__(self, spec: TaskSpec, is_static: bool = False) -> None:
        functools.update_wrapper(self, spec.function, updated=())
        self.spec = spec
        self.name = spec.name
        self.function: Callable[P, Returned] = spec.function
        self._is_static = is_static  # it was made from a `staticmethod`
        self._is_temporary = spec.declaration.is_temporary
        self._using: dict[str, Any] = {}
        self._plan: SendPlan | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Returned:
        return self.function(*args, **kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        """Refuse a method. Python calls this for a task in a class body, but not a static one."""
        # Under a decorator without `functools.wraps`, the method is one of the closure's values.
        inner = (value for value in closure_values(self.function) if type(value) is FunctionType)
        for function in () if self._is_static else (self.function, *inner):
            is_its_own = getattr(function, "__qualname__", "") == f"{owner.__qualname__}.{name}"
            if is_its_own and _receiver(function):
                raise _method_error(function)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    @property
    def has_options(self) -> bool:
        """Whether this is a copy from `using()`."""
        return bool(self._using)

    def delay(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Check the arguments and send the job."""
        plan = self.plan()
        return plan.send(plan.encode(args, kwargs))

    async def adelay(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Like `delay`, without blocking the event loop."""
        return await self.prepare(*args, **kwargs).adelay()

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """Check the arguments now, and return a call that can be sent later."""
        plan = self.plan()
        encoded = plan.encode(args, kwargs)
        return plan.prepare(encoded) if plan.propagators else Call(plan, encoded)

    def using(self, **options: Unpack[SendOptions]) -> Self:
        """Return a copy of the task that sends with these options."""
        if options.get("idempotency_key") is not None:  # each call has another, so none is cached
            given = {"idempotency_key": options.pop("idempotency_key")}
            keyless, key = self.using(**options), read_options(self.name, given, SEND_VALIDATORS)
            keyed = keyless._copy(key)
            keyed._plan = keyless.plan().with_idempotency_key(*key.values())
            return keyed
        make = _remembered_variant if _SIMPLE.issuperset(map(type, options.values())) else _variant
        variant: Self = make(self, **options)
        return variant

    def with_options(self, options: dict[str, Any]) -> Self:
        """Like `using`, for options that have been validated already."""
        variant = self._copy(options)
        combine(self.name, {**self.spec.declared, **variant._using})
        return variant

    def _copy(self, options: dict[str, Any]) -> Self:
        variant = object.__new__(type(self))
        vars(variant).update(vars(self), _using=self._using | options, _plan=None)
        for method in ("delay", "adelay"):  # a test may have patched these on the original
            vars(variant).pop(method, None)
        return variant

    def plan(self) -> SendPlan:
        """Return the plan for sending under the current app's settings. It is cached."""
        app, plan = current_app(), self._plan
        if self._is_temporary:
            check_still_registered(self.spec)
        if plan is None or plan.settings is not app.settings:
            plan = self._plan = SendPlan(app, self.name, self._using, self.spec)
        return plan


def _variant(original: Task[..., Any, Any], /, **options: Any) -> Any:
    return original.with_options(read_options(original.name, options, SEND_VALIDATORS))


# Making a variant and its plan takes longer than sending a job does.
_remembered_variant = functools.lru_cache(256, typed=True)(_variant)


if TYPE_CHECKING:

    class BatchTask(Task[[T], Returned, None]):
        """A task with `batch`, for type checkers: a job has an item, and a plain call a list."""

        def __call__(self, items: list[T], /) -> Returned: ...  # type: ignore[override]

    class _BatchDecorator(Protocol):
        def __call__(self, function: Callable[[list[T]], R], /) -> BatchTask[T, R]: ...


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
def task(
    function: Callable[[list[T]], R], /, *, batch: int, **options: Unpack[TaskOptions]
) -> "BatchTask[T, R]": ...
@overload
def task(*, batch: int, **options: Unpack[TaskOptions]) -> "_BatchDecorator": ...
@overload
def task(**options: Unpack[TaskOptions]) -> _Decorator: ...
def task(function: Any = None, /, **options: Any) -> Any:
    """Make a function a task. Use it as `@task`, or with options as `@task(...)`."""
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
    spec = TaskSpec(function, declared)
    register(spec, _check(spec))
    return Task(spec, static)


def send(
    name: str, args: Mapping[str, Any] | None = None, **options: Unpack[SendOptions]
) -> Job[Any]:
    """Send a job by its task's name, with the options of `using()`. No import is needed."""
    try:
        name, args = validators.label(name), validators.mapping({} if args is None else args)
    except ValueError as error:
        raise InvalidArguments(f"send({validators.shown(name)}): {error}.") from None
    return prepare_by_name(name, args, read_options(name, options, SEND_VALIDATORS)).delay()


def _check(spec: TaskSpec) -> Options:
    """Return the declared options, or raise if they make no sense together or for the function."""
    options = combine(spec.name, spec.declared)
    try:
        try:
            options.check_complete()
        except ValueError:  # the settings may not exist yet, so they are read only if needed
            defaults = current_app().settings.task_defaults
            prerequisites = ("retries", "unique", "debounce", "rate_limit", "concurrency")
            given = {name: defaults[name] for name in prerequisites if name in defaults}
            combine(spec.name, given | dict(spec.declared)).check_complete()
        if options.key:
            check_key(options.key, spec.function)
        if options.batch:
            _check_takes_a_list(signature_of(spec.function))
        for limit in options.limits:
            check_shared(spec, limit)
        if options.cron or options.every:
            _check_needs_no_arguments(signature_of(spec.function))
    except ValueError as error:
        raise ConfigurationError(
            str(error) if isinstance(error, ConfigurationError) else f"{spec.name}: {error}"
        ) from None
    return options


def _check_takes_a_list(signature: inspect.Signature) -> None:
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    if len(kinds) != 1 or kinds[0] > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        raise ValueError("a task with batch must have one parameter, which gets the list of items")
    [parameter] = signature.parameters.values()
    written = get_origin(parameter.annotation) or parameter.annotation
    is_class = isinstance(written, type) and written not in (parameter.empty, Any, Annotated)
    if is_class and not issubclass(list, written):
        raise ValueError(f"{parameter.name} gets a list of items: annotate it as list[...]")


def _check_needs_no_arguments(signature: inspect.Signature) -> None:
    try:
        signature.bind()
    except TypeError as error:
        advice = "a scheduled task gets no arguments, unless SCHEDULE gives them"
        raise ValueError(f"{error}: {advice}") from None


def _receiver(function: Any) -> str | None:
    """Return the name of the first parameter, if the function is an unbound method."""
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
    """Return the function's module. For a script, that is the name that a worker imports."""
    module = sys.modules.get(function.__module__)
    if function.__module__ not in ("__main__", "__mp_main__") or not hasattr(module, "__file__"):
        return str(function.__module__)
    spec = getattr(module, "__spec__", None)
    return str(spec.name if spec else Path(vars(module)["__file__"]).stem)
