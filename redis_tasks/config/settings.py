"""Reads and validates the `REDIS_TASKS` dict."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from redis_tasks.config.options import DEFAULT_VALIDATORS, read_schedule
from redis_tasks.config.url import Location, parse_location
from redis_tasks.errors import ConfigurationError
from redis_tasks.utils import validators

DEFAULT_URL = "redis://localhost:6379/0"


class EveryReplica(int):
    """The default of `WAIT_REPLICAS`: wait for all of a primary's replicas, at least this many."""


@dataclass(frozen=True, slots=True)
class Settings:
    """The validated settings. Durations are in seconds."""

    url: Location
    wait_replicas: int
    prefix: str = "rt"
    send_timeout: float = 5.0
    lease: float = 10.0
    max_payload: int = 8 * 1024 * 1024
    dead_ttl: float | None = None
    history: float | None = 86_400.0
    allow_eviction: bool = False
    task_defaults: dict[str, Any] = field(default_factory=dict)
    imports: tuple[str, ...] = ()
    schedule: dict[str, dict[str, Any]] = field(default_factory=dict)
    middleware: tuple[str, ...] = ()
    carry: tuple[str, ...] = ()
    eager: bool = False
    outbox: bool = True

    @property
    def socket_timeout(self) -> float:
        """A worker's socket timeout. It is under half the lease, so a retry renews in time."""
        return min(3.0, self.lease * 0.45)

    @property
    def block(self) -> float:
        """How long a worker blocks while it waits for jobs. Redis may answer 100 ms late."""
        return self.socket_timeout * 2 / 3

    @property
    def renewal_interval(self) -> float:
        return min(2.0, self.lease / 5)


_VALIDATORS: dict[str, validators.Validator[Any]] = {
    "url": validators.optional(parse_location),
    "prefix": validators.key_part,
    "send_timeout": validators.seconds(0.1, 600),
    "lease": validators.seconds(1),
    "wait_replicas": validators.integer(),
    "max_payload": validators.integer(256, 512 * 1024 * 1024),
    "dead_ttl": validators.optional(validators.seconds()),
    "history": validators.optional(validators.seconds()),
    "allow_eviction": validators.switch,
    "task_defaults": lambda given: validators.read_all(given, DEFAULT_VALIDATORS),
    "imports": validators.several(validators.text),
    "schedule": read_schedule,
    "middleware": validators.several(validators.text),
    "carry": validators.several(validators.text),
    "eager": validators.switch,
    "outbox": validators.switch,
}


def read_settings(
    given: Any, url_setting: Any = None, default_urls: Iterable[str] = ()
) -> Settings:
    """Return validated settings.

    The URL defaults to `url_setting`, then to $REDIS_TASKS_URL, then to the first `default_urls`.
    """
    source = "REDIS_TASKS"
    try:
        clean = validators.read_all(given, _VALIDATORS)
        if not clean.get("url"):
            source = "REDIS_TASKS_URL"
            if not (url := url_setting or os.environ.get(source, "").strip()):
                source = "REDIS_TASKS_URL isn't set, so Celery's broker_url is used"
                url = next(iter(default_urls), DEFAULT_URL)
            clean["url"] = parse_location(url)
    except ValueError as error:
        raise ConfigurationError(f"{source}: {error}") from None
    clean.setdefault("wait_replicas", 0 if clean["url"].kind == "single" else EveryReplica(1))
    return Settings(**clean)
