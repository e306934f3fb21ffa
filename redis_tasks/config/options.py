"""The options of `@task` and `using()`, and the checks that make mistakes fail early."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Protocol, TypedDict
from zoneinfo import ZoneInfo

from msgspec import Struct

from redis_tasks.config.cron import parse_cron, parse_zone
from redis_tasks.errors import ConfigurationError
from redis_tasks.serialization import signature_of
from redis_tasks.utils import validators

Duration = float | timedelta
Exceptions = type[BaseException] | Iterable[type[BaseException]]

_RATE = re.compile(r"(\d{1,9})\s*/\s*(\d{0,4})\s*(s|m|h|d|(?:sec|second|min|minute|hr|hour|day)s?)")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Named(Protocol):
    """A task."""

    name: str


class _SharedOptions(TypedDict, total=False):
    queue: str
    retries: int
    timeout: Duration | None
    priority: int
    result_ttl: Duration | None
    key: str | None


class TaskOptions(_SharedOptions, total=False):
    name: str
    aliases: Iterable[str]
    expires: Duration | None
    retry_on: Exceptions
    backoff: Duration | Callable[[int], Duration]
    throws: Exceptions
    validate: bool
    on_failure: Named | str | None
    unique: bool
    debounce: Duration | None
    rate_limit: str | None
    concurrency: int | None
    cron: str | None
    timezone: str | ZoneInfo | None
    every: Duration | None


class SendOptions(_SharedOptions, total=False):
    countdown: Duration | None
    eta: datetime | None
    expires: Duration | datetime | None
    meta: Mapping[str, Any]
    database: str | None
    on_commit: bool | None


class Options(Struct, frozen=True):
    """What applies to a job: the defaults, then `TASK_DEFAULTS`, `@task` and `using()`."""

    name: str = ""
    aliases: tuple[str, ...] = ()
    queue: str = "default"
    retries: int = 0
    retry_on: tuple[type[BaseException], ...] = ()
    backoff: float | Callable[[int], Duration] = 2.0
    throws: tuple[type[BaseException], ...] = ()
    timeout: float | None = 600.0
    expires: float | datetime | None = None
    validate: bool = True
    on_failure: str | None = None
    priority: int = 0
    result_ttl: float | None = None
    unique: bool = False
    debounce: float | None = None
    rate_limit: tuple[int, float] | None = None  # starts, and seconds
    concurrency: int | None = None
    key: str | None = None
    cron: str | None = None
    timezone: ZoneInfo | None = None
    every: float | None = None
    countdown: float | None = None
    eta: datetime | None = None
    meta: dict[str, Any] | None = None
    database: str | None = None
    on_commit: bool | None = None

    def __post_init__(self) -> None:
        if self.countdown is not None and self.eta is not None:
            raise ValueError("give countdown or eta, not both")
        if isinstance(self.expires, datetime):
            if self.eta and self.eta >= self.expires:
                raise ValueError("the job would expire before its eta; raise expires")
        elif self.expires and (self.countdown or self.debounce or 0) >= self.expires:
            wait = "debounce" if self.debounce else "countdown"
            raise ValueError(f"the job would expire before its {wait} ends; raise expires")
        if self.debounce and self.unique:
            raise ValueError("unique keeps the first call and debounce the last: choose one")
        if self.debounce and (self.countdown or self.eta or self.cron or self.every):
            raise ValueError("debounce decides when the job runs: drop countdown, eta, cron, every")
        if self.cron and self.every:
            raise ValueError("give cron or every, not both")

    @property
    def merges(self) -> bool:
        return bool(self.unique or self.debounce)

    @property
    def is_limited(self) -> bool:
        return bool(self.rate_limit or self.concurrency)

    def check_complete(self) -> None:
        """For options that are useless without others, which `TASK_DEFAULTS` may give."""
        if self.retry_on and not self.retries:
            raise ValueError("retry_on has no effect without retries")
        if self.key and not (self.merges or self.is_limited):
            raise ValueError(
                "key has no effect without unique, debounce, rate_limit or concurrency"
            )
        if self.timezone and not self.cron:
            raise ValueError("timezone has no effect without cron")


def _exception_class(value: Any) -> type[BaseException]:
    if not (isinstance(value, type) and issubclass(value, BaseException)):
        raise ValueError(f"expected exception classes, got {validators.shown(value)}")
    return value


def _aware_datetime(value: Any) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ValueError(f"expected a datetime with a time zone, got {validators.shown(value)}")
    return value


def _expiry(value: Any) -> float | datetime:
    return _aware_datetime(value) if isinstance(value, datetime) else validators.seconds()(value)


def task_name(value: Any) -> str:
    if isinstance(value, str):
        return validators.label(value)
    if not hasattr(value, "prepare"):
        raise ValueError(f"expected a @task or its name, got {validators.shown(value)}")
    try:
        signature_of(value.function).bind("the failure")
    except TypeError:
        raise ValueError(f"{value.name} must take one argument, the Failure") from None
    return str(value.name)


def _rate(value: Any) -> tuple[int, float]:
    found = _RATE.fullmatch(str(value).strip().lower())
    if not (found and int(found[1]) and int(found[2] or 1)):
        raise ValueError(
            'expected a rate such as "100/s", "10/m", "5/h" or "3/10s", '
            f"got {validators.shown(value)}"
        )
    return int(found[1]), int(found[2] or 1) * _SECONDS_IN[found[3][0]]


_VALIDATORS: dict[str, validators.Validator[Any]] = {
    "name": validators.label,
    "aliases": validators.several(validators.label),
    "queue": validators.key_part,
    "retries": validators.integer(),
    "retry_on": validators.several(_exception_class),
    "backoff": lambda value: value if callable(value) else validators.seconds(0)(value),
    "throws": validators.several(_exception_class),
    "timeout": validators.optional(validators.seconds()),
    "expires": validators.optional(validators.seconds()),
    "validate": validators.switch,
    "on_failure": validators.optional(task_name),
    "priority": validators.integer(-100, 100),
    "result_ttl": validators.optional(validators.seconds()),
    "unique": validators.switch,
    "debounce": validators.optional(validators.seconds()),
    "rate_limit": validators.optional(_rate),
    "concurrency": validators.optional(validators.integer(1, 10**9)),
    "key": validators.optional(validators.label),
    "cron": validators.optional(parse_cron),
    "timezone": validators.optional(parse_zone),
    "every": validators.optional(validators.seconds(0.01)),
    "countdown": validators.optional(validators.wait),
    "eta": validators.optional(_aware_datetime),
    "meta": validators.optional(validators.mapping),
    "database": validators.optional(validators.label),
    "on_commit": validators.optional(validators.switch),
}
TASK_VALIDATORS = {name: _VALIDATORS[name] for name in TaskOptions.__annotations__}
SEND_VALIDATORS = {name: _VALIDATORS[name] for name in SendOptions.__annotations__}
SEND_VALIDATORS["expires"] = validators.optional(_expiry)
_PER_TASK = ("name", "aliases", "key", "cron", "every")
DEFAULT_VALIDATORS = {name: read for name, read in TASK_VALIDATORS.items() if name not in _PER_TASK}
_SCHEDULE_VALIDATORS: dict[str, validators.Validator[Any]] = {
    name: _VALIDATORS[name]
    for name in (*_SharedOptions.__annotations__, "expires", "cron", "every", "timezone")
} | {"task": _VALIDATORS["name"], "args": validators.mapping}

# For other libraries' names, where the nearest spelling would mislead, and for misplaced options.
_ADVICE = {
    "bind": "Call current_job() in the task instead.",
    "delay": "Give countdown to using().",
    "run_after": "Give eta to using().",
    "retry": "Did you mean retries?",
    "retry_backoff": "Did you mean backoff?",
    "default_retry_delay": "Did you mean backoff?",
    "time_limit": "Did you mean timeout?",
    "soft_time_limit": "Did you mean timeout?",
    "ignore_result": "A result is kept only with a result_ttl.",
    **dict.fromkeys(TASK_VALIDATORS.keys() - SEND_VALIDATORS.keys(), "It is an option of @task."),
    **dict.fromkeys(SEND_VALIDATORS.keys() - TASK_VALIDATORS.keys(), "It is an option of using()."),
}


def read_schedule(given: Any) -> dict[str, dict[str, Any]]:
    """The `SCHEDULE` setting."""
    entries = {}
    for name, written in validators.mapping(given).items():
        try:
            validators.label(name)
            entry = entries[name] = validators.read_all(written, _SCHEDULE_VALIDATORS)
            if "task" not in entry or bool(entry.get("cron")) == bool(entry.get("every")):
                raise ValueError('expected "task", and either "cron" or "every"')
            if entry.get("timezone") and not entry.get("cron"):
                raise ValueError("timezone has no effect without cron")
        except ValueError as error:
            raise ValueError(f"{validators.shortened(name)}: {error}") from None
    return entries


def read_options(
    task: str, given: Mapping[str, Any], known: Mapping[str, validators.Validator[Any]]
) -> dict[str, Any]:
    try:
        return validators.read_all(given, known, _ADVICE)
    except ValueError as error:
        raise ConfigurationError(f"{task}: {error}") from None


def combine(task: str, options: Mapping[str, Any]) -> Options:
    try:
        return Options(**options)
    except ValueError as error:
        raise ConfigurationError(f"{task}: {error}") from None
