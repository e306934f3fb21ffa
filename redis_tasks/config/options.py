"""The options of `@task` and `using()`, and the checks that make a mistake fail early.

To add an option, give it a field in `Options`, with its validator and default. Then name it in
`TaskOptions`, `SendOptions` or `_SharedOptions`, which decides where it may be given.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any, Protocol, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

from msgspec import Struct

from redis_tasks.config.cron import parse_cron, parse_zone
from redis_tasks.errors import ConfigurationError
from redis_tasks.serialization import signature_of
from redis_tasks.utils.validators import (
    Validator,
    integer,
    key_part,
    label,
    mapping,
    optional,
    read_all,
    seconds,
    several,
    shortened,
    shown,
    switch,
    wait,
)

Duration = float | timedelta
Exceptions = type[BaseException] | Iterable[type[BaseException]]

_RATE = re.compile(r"(\d{1,9})\s*/\s*(\d{0,4})\s*(s|m|h|d|(?:sec|second|min|minute|hr|hour|day)s?)")
KEY_USERS = "unique, debounce, rate_limit, concurrency, fair, ordered or batch"
_MAX_LIMITS = 5
_MAX_BATCH = 500  # one script call hands a batch over
_NOT_WITH_BATCH = (
    *("rate_limit", "concurrency", "limits", "fair", "ordered"),
    *("debounce", "priority", "cron", "every"),
)
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Named(Protocol):
    """A task, as far as an option needs to know it."""

    name: str


class _SharedOptions(TypedDict, total=False):
    queue: str
    retries: int
    timeout: Duration | None
    priority: int
    result_ttl: Duration | None
    key: str | None
    on_commit: bool | None


class TaskOptions(_SharedOptions, total=False):
    """The keywords of `@task`."""

    name: str
    aliases: Iterable[str]
    expires: Duration | None
    retry_on: Exceptions
    backoff: Duration | Callable[[int], Duration]
    throws: Exceptions
    validate: bool
    rerun: bool
    on_failure: Named | str | None
    unique: bool
    debounce: Duration | None
    idempotency_ttl: Duration
    rate_limit: str | None
    concurrency: int | None
    limits: "Iterable[Limit]"
    fair: bool
    ordered: bool
    batch_wait: Duration
    cron: str | None
    timezone: str | ZoneInfo | None
    every: Duration | None


class SendOptions(_SharedOptions, total=False):
    """The keywords of `using()`."""

    countdown: Duration | None
    eta: datetime | None
    expires: Duration | datetime | None
    idempotency_key: str | int | UUID | None
    meta: Mapping[str, Any]
    database: str | None
    session: Any


def _exception_class(value: Any) -> type[BaseException]:
    if not (isinstance(value, type) and issubclass(value, BaseException)):
        raise ValueError(f"expected exception classes, got {shown(value)}")
    return value


def _aware_datetime(value: Any) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ValueError(f"expected a datetime with a time zone, got {shown(value)}")
    return value


def _expiry(value: Any) -> float | datetime:
    return _aware_datetime(value) if isinstance(value, datetime) else seconds()(value)


def _backoff(value: Any) -> Any:
    return value if callable(value) else seconds(0)(value)


def _session(value: Any) -> Any:
    if not any(each.__module__.startswith("sqlalchemy.") for each in type(value).__mro__):
        raise ValueError(f"expected an SQLAlchemy session or connection, got {shown(value)}")
    return value


def _idempotency_key(value: Any) -> str | None:
    if value is None:  # `optional` would also take a blank key, or "none", to mean no key
        return None
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise ValueError(f"expected text, an integer or a UUID, got {shown(value)}")
    return label(str(value))


def _rate(value: Any) -> tuple[int, float]:
    """Return the number of starts, and the seconds in which they may happen."""
    found = _RATE.fullmatch(str(value).strip().lower())
    if not (found and int(found[1]) and int(found[2] or 1)):
        raise ValueError(
            f'expected a rate such as "100/s", "10/m", "5/h" or "3/10s", got {shown(value)}'
        )
    return int(found[1]), int(found[2] or 1) * _SECONDS_IN[found[3][0]]


class Limit:
    """A rate or concurrency limit that tasks of one queue share. `key` formats their arguments."""

    __slots__ = ("concurrency", "key", "name", "rate_limit")

    def __init__(
        self,
        name: str,
        rate_limit: str | None = None,
        concurrency: int | None = None,
        key: str | None = None,
    ) -> None:
        given = {"name": name, "rate_limit": rate_limit, "concurrency": concurrency, "key": key}
        clean = read_options(f"Limit({shown(name)})", given, TASK_VALIDATORS)
        self.name: str = clean["name"]
        self.rate_limit: tuple[int, float] | None = clean["rate_limit"]
        self.concurrency: int | None = clean["concurrency"]
        self.key: str | None = clean["key"]
        if not (self.rate_limit or self.concurrency):
            raise ConfigurationError(f"Limit({shown(name)}): give it rate_limit or concurrency")

    def __repr__(self) -> str:
        return f"<Limit {self.name}>"

    @property
    def terms(self) -> tuple[object, ...]:
        """This must be equal for limits of one name. Each task may write the key differently."""
        return self.rate_limit, self.concurrency, bool(self.key)


def _limits(value: Any) -> tuple[Limit, ...]:
    limits = (
        tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    )
    if wrong := [each for each in limits if not isinstance(each, Limit)]:
        raise ValueError(f"expected a list of Limit(...), got {shown(wrong[0])}")
    if len({each.name for each in limits}) < len(limits) or len(limits) > _MAX_LIMITS:
        raise ValueError(f"expected at most {_MAX_LIMITS} limits, each with a name of its own")
    return limits


def failure_task_name(value: Any) -> str:
    """Return the name of an `on_failure` task, which may be given as a task or by name."""
    if isinstance(value, str):
        return label(value)
    if not hasattr(value, "prepare"):
        raise ValueError(f"expected a @task or its name, got {shown(value)}")
    try:
        signature_of(value.function).bind("the failure")
    except TypeError:
        raise ValueError(f"{value.name} must take one argument, the Failure") from None
    return str(value.name)


class Options(Struct, frozen=True):
    """The options of a job. `TASK_DEFAULTS`, `@task` and `using()` apply in that order."""

    name: Annotated[str, label] = ""
    aliases: Annotated[tuple[str, ...], several(label)] = ()
    queue: Annotated[str, key_part] = "default"
    retries: Annotated[int, integer()] = 0
    retry_on: Annotated[tuple[type[BaseException], ...], several(_exception_class)] = ()
    backoff: Annotated[float | Callable[[int], Duration], _backoff] = 2.0
    throws: Annotated[tuple[type[BaseException], ...], several(_exception_class)] = ()
    timeout: Annotated[float | None, optional(seconds())] = 600.0
    expires: Annotated[float | datetime | None, optional(seconds())] = None
    validate: Annotated[bool, switch] = True
    rerun: Annotated[bool, switch] = True
    on_failure: Annotated[str | None, optional(failure_task_name)] = None
    priority: Annotated[int, integer(-100, 100)] = 0
    result_ttl: Annotated[float | None, optional(seconds())] = None
    unique: Annotated[bool, switch] = False
    debounce: Annotated[float | None, optional(seconds())] = None
    idempotency_key: Annotated[str | None, _idempotency_key] = None
    idempotency_ttl: Annotated[float, seconds()] = 86_400.0
    rate_limit: Annotated[tuple[int, float] | None, optional(_rate)] = None
    concurrency: Annotated[int | None, optional(integer(1, 10**9))] = None
    limits: Annotated[tuple[Limit, ...], _limits] = ()
    fair: Annotated[bool, switch] = False
    ordered: Annotated[bool, switch] = False
    batch: Annotated[int | None, optional(integer(1, _MAX_BATCH))] = None
    batch_wait: Annotated[float | None, seconds(0)] = None
    key: Annotated[str | None, optional(label)] = None
    cron: Annotated[str | None, optional(parse_cron)] = None
    timezone: Annotated[ZoneInfo | None, optional(parse_zone)] = None
    every: Annotated[float | None, optional(seconds(0.01))] = None
    countdown: Annotated[float | None, optional(wait)] = None
    eta: Annotated[datetime | None, optional(_aware_datetime)] = None
    meta: Annotated[dict[str, Any] | None, optional(mapping)] = None
    database: Annotated[str | None, optional(label)] = None
    session: Annotated[Any, optional(_session)] = None
    on_commit: Annotated[bool | None, optional(switch)] = None

    def __post_init__(self) -> None:
        if self.countdown is not None and self.eta is not None:
            raise ValueError("give countdown or eta, not both")
        if isinstance(self.expires, datetime):
            if self.eta and self.eta >= self.expires:
                raise ValueError("the job would expire before its eta; raise expires")
        elif self.expires and (self.countdown or self.debounce or 0) >= self.expires:
            delay = "debounce" if self.debounce else "countdown"
            raise ValueError(f"the job would expire before its {delay} ends; raise expires")
        if self.debounce and self.unique:
            raise ValueError("unique keeps the first call and debounce the last: choose one")
        if self.debounce and (self.countdown or self.eta or self.cron or self.every):
            raise ValueError("debounce decides when the job runs: drop countdown, eta, cron, every")
        if self.cron and self.every:
            raise ValueError("give cron or every, not both")
        if self.priority and (self.fair or self.ordered):
            raise ValueError("fair and ordered decide which job is next: drop priority")
        if self.ordered and (self.countdown or self.eta or self.debounce):
            raise ValueError("ordered jobs run in the order sent: drop countdown, eta, debounce")
        if self.ordered and (self.concurrency or 1) > 1:
            raise ValueError("ordered runs one job at a time for each key: drop concurrency")
        if self.batch and (clashes := [name for name in _NOT_WITH_BATCH if getattr(self, name)]):
            raise ValueError(f"batch can't be combined with {clashes[0]}")
        if self.batch and not self.rerun:
            raise ValueError("batch can't be combined with rerun=False")

    @property
    def merges(self) -> bool:
        """Whether a call may be merged into a job that is already waiting."""
        return bool(self.unique or self.debounce)

    @property
    def is_limited(self) -> bool:
        """Whether the task's jobs go through a limiter."""
        return bool(self.limits or self._is_limited_by_key)

    @property
    def uses_key(self) -> bool:
        return self.merges or self._is_limited_by_key

    @property
    def _is_limited_by_key(self) -> bool:
        return bool(self.rate_limit or self.concurrency or self.fair or self.ordered or self.batch)

    @property
    def needs_version_2(self) -> bool:
        """Whether a worker that knows only format 1 would break one of these options."""
        return bool(self.limits or self.fair or self.ordered or self.batch or not self.rerun)

    def check_complete(self) -> None:
        """Raise if an option has no effect without another, which `TASK_DEFAULTS` may supply."""
        if self.retry_on and not self.retries:
            raise ValueError("retry_on has no effect without retries")
        if self.key and not self.uses_key:
            raise ValueError(f"key has no effect without {KEY_USERS}")
        if self.fair and not self.key:
            raise ValueError('fair needs a key, such as "{tenant}", by which jobs take turns')
        if self.batch_wait is not None and not self.batch:
            raise ValueError("batch_wait has no effect without batch")
        if self.timezone and not self.cron:
            raise ValueError("timezone has no effect without cron")


def _validators(names: Iterable[str]) -> dict[str, Validator[Any]]:
    return {name: Options.__annotations__[name].__metadata__[0] for name in names}


TASK_VALIDATORS = _validators([*TaskOptions.__annotations__, "batch"])  # `batch` has an overload
SEND_VALIDATORS = _validators(SendOptions.__annotations__) | {"expires": optional(_expiry)}
# These can't be in TASK_DEFAULTS.
_PER_TASK = (
    "name",
    "aliases",
    "key",
    "cron",
    "every",
    "limits",
    "fair",
    "ordered",
    "batch",
    "batch_wait",
)
DEFAULT_VALIDATORS = _validators(name for name in TASK_VALIDATORS if name not in _PER_TASK)
_SCHEDULE_VALIDATORS: dict[str, Validator[Any]] = _validators(
    [*_SharedOptions.__annotations__, "expires", "cron", "every", "timezone"]
) | {"task": label, "args": mapping}

# Hints for misplaced options, and for other libraries' names whose nearest spelling would mislead.
_ADVICE = {
    "acks_late": "That is the default. For a job that must never start twice, set rerun=False.",
    "bind": "Call current_job() in the task instead.",
    "delay": "Give countdown to using().",
    "run_after": "Give eta to using().",
    "retry": "Did you mean retries?",
    "retry_backoff": "Did you mean backoff?",
    "default_retry_delay": "Did you mean backoff?",
    "time_limit": "Did you mean timeout?",
    "soft_time_limit": "Did you mean timeout?",
    **dict.fromkeys(("job_id", "task_id"), "Ids are random. Did you mean idempotency_key?"),
    "ignore_result": "A result is kept only with a result_ttl.",
    **dict.fromkeys(TASK_VALIDATORS.keys() - SEND_VALIDATORS.keys(), "It is an option of @task."),
    **dict.fromkeys(SEND_VALIDATORS.keys() - TASK_VALIDATORS.keys(), "It is an option of using()."),
}


def read_schedule(given: Any) -> dict[str, dict[str, Any]]:
    """Validate the `SCHEDULE` setting."""
    entries = {}
    for name, written in mapping(given).items():
        try:
            label(name)
            entries[name] = read_schedule_entry(written)
        except ValueError as error:
            raise ValueError(f"{shortened(name)}: {error}") from None
    return entries


def read_schedule_entry(written: Any) -> dict[str, Any]:
    entry = read_all(written, _SCHEDULE_VALIDATORS)
    if "task" not in entry or bool(entry.get("cron")) == bool(entry.get("every")):
        raise ValueError('expected "task", and either "cron" or "every"')
    if entry.get("timezone") and not entry.get("cron"):
        raise ValueError("timezone has no effect without cron")
    return entry


def read_options(
    task: str, given: Mapping[str, Any], known: Mapping[str, Validator[Any]]
) -> dict[str, Any]:
    """Validate each option alone, and return the clean values."""
    try:
        return read_all(given, known, _ADVICE)
    except ValueError as error:
        raise ConfigurationError(f"{task}: {error}") from None


def combine(task: str, options: Mapping[str, Any]) -> Options:
    """Fill in the defaults, and check that the clean options make sense together."""
    try:
        return Options(**options)
    except ValueError as error:
        raise ConfigurationError(f"{task}: {error}") from None
