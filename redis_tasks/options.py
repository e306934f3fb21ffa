"""The options of `@task` and `using()`, and the checks that make mistakes fail early."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypedDict

from redis_tasks import values
from redis_tasks.errors import ConfigurationError

Duration = float | timedelta
Exceptions = type[BaseException] | Iterable[type[BaseException]]


class _SharedOptions(TypedDict, total=False):
    queue: str
    retries: int
    timeout: Duration | None
    expires: Duration | None


class TaskOptions(_SharedOptions, total=False):
    name: str
    aliases: Iterable[str]
    retry_on: Exceptions
    backoff: Duration | Callable[[int], Duration]
    throws: Exceptions
    validate: bool


class SendOptions(_SharedOptions, total=False):
    countdown: Duration | None
    eta: datetime | None
    meta: Mapping[str, Any]
    database: str | None
    on_commit: bool | None


@dataclass(frozen=True, slots=True)
class Options:
    """What applies to a job: the defaults, then `TASK_DEFAULTS`, `@task` and `using()`."""

    name: str = ""
    aliases: tuple[str, ...] = ()
    queue: str = "default"
    retries: int = 0
    retry_on: tuple[type[BaseException], ...] = ()
    backoff: float | Callable[[int], Duration] = 2.0
    throws: tuple[type[BaseException], ...] = ()
    timeout: float | None = 600.0
    expires: float | None = None
    validate: bool = True
    countdown: float | None = None
    eta: datetime | None = None
    meta: dict[str, Any] | None = None
    database: str | None = None
    on_commit: bool | None = None

    def __post_init__(self) -> None:
        if self.countdown is not None and self.eta is not None:
            raise ValueError("give countdown or eta, not both")
        if self.expires and (self.countdown or 0) >= self.expires:
            raise ValueError("the job would expire before its countdown ends; raise expires")


def _exception_class(value: Any) -> type[BaseException]:
    if not (isinstance(value, type) and issubclass(value, BaseException)):
        raise ValueError(f"expected exception classes, got {value!r}")
    return value


def _aware_datetime(value: Any) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ValueError(f"expected a datetime with a time zone, got {value!r}")
    return value


_READERS: dict[str, values.Reader[Any]] = {
    "name": values.text,
    "aliases": values.several(values.text),
    "queue": values.key_part,
    "retries": values.integer(),
    "retry_on": values.several(_exception_class),
    "backoff": lambda value: value if callable(value) else values.seconds(0)(value),
    "throws": values.several(_exception_class),
    "timeout": values.optional(values.seconds()),
    "expires": values.optional(values.seconds()),
    "validate": values.switch,
    "countdown": values.optional(values.wait),
    "eta": values.optional(_aware_datetime),
    "meta": values.optional(values.mapping),
    "database": values.optional(values.text),
    "on_commit": values.optional(values.switch),
}
TASK_READERS = {name: _READERS[name] for name in TaskOptions.__annotations__}
SEND_READERS = {name: _READERS[name] for name in SendOptions.__annotations__}
DEFAULT_READERS = {n: reader for n, reader in TASK_READERS.items() if n not in ("name", "aliases")}


def read_options(
    task: str, given: Mapping[str, Any], readers: Mapping[str, values.Reader[Any]]
) -> dict[str, Any]:
    try:
        return values.read_all(given, readers)
    except ValueError as error:
        raise ConfigurationError(f"{task}: {error}") from None


def combine(task: str, options: Mapping[str, Any]) -> Options:
    try:
        return Options(**options)
    except ValueError as error:
        raise ConfigurationError(f"{task}: {error}") from None
