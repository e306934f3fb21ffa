"""Django's system checks. None of them contacts Redis: `manage.py tasks doctor` does that."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.management import get_commands

from django_integration.adapter import app
from redis_tasks.config.url import LOOPBACK, Address
from redis_tasks.errors import ConfigurationError

_RedisDatabase = tuple[Address | str, int]  # a server or a socket's path, and a database on it


def register() -> None:
    for check in (check_settings, check_caches, check_runworker):
        checks.register(check, "redis_tasks")
    checks.register(check_deployment, "redis_tasks", deploy=True)


def check_settings(**kwargs: Any) -> list[checks.CheckMessage]:
    """Report invalid settings, middleware, imports or schedules."""
    try:
        app.hooks  # noqa: B018  reads the settings, and loads the middleware
        if app.settings.imports or app.settings.schedule:
            from redis_tasks.tasks.schedules import all_schedules

            app.import_tasks()
            all_schedules()
    except ConfigurationError as error:
        return [checks.Error(str(error), id="redis_tasks.E001")]
    except ModuleNotFoundError as error:
        return [checks.Error(f"tasks can't be imported: {error}", id="redis_tasks.E001")]
    return []


def check_caches(**kwargs: Any) -> list[checks.CheckMessage]:
    """Report each cache that shares a Redis database with the jobs."""
    try:
        job_databases = set() if app.settings.eager else set(_job_databases())
    except ConfigurationError:  # check_settings reports it
        return []
    return [
        checks.Error(
            f"the cache {alias!r} shares its Redis database with the jobs, which "
            "cache.clear() would erase.",
            hint="Give one of them another database number, or another server.",
            id="redis_tasks.E002",
        )
        for alias, cache in settings.CACHES.items()
        if job_databases.intersection(_cache_databases(cache))
    ]


def check_runworker(**kwargs: Any) -> list[checks.CheckMessage]:
    """Warn if another app also has a `runworker` command."""
    owner = get_commands().get("runworker")
    if owner != "django_integration":
        problem = f"`manage.py runworker` is the command of {owner}, and runs no jobs."
        hint = "Start workers with `manage.py tasks worker`."
    elif apps.is_installed("channels") and getattr(settings, "CHANNEL_LAYERS", None):
        problem = "`manage.py runworker` runs jobs, and hides the command of channels."
        hint = 'If you need that one, put "channels" first, and use `manage.py tasks worker`.'
    else:
        return []
    return [checks.Warning(problem, hint=hint, id="redis_tasks.W001")]


def check_deployment(**kwargs: Any) -> list[checks.CheckMessage]:
    """Warn if EAGER is on."""
    try:
        eager = app.settings.eager
    except ConfigurationError:
        return []
    problem = "EAGER is on: jobs run in the process that sends them, and a crash loses them."
    return [checks.Warning(problem, id="redis_tasks.W002")] if eager else []


def refuse_shared_cache() -> None:
    """Raise if a cache shares the jobs' database.

    A worker calls this because it skips the system checks, to start quickly and fail in one line.
    """
    app.settings  # noqa: B018
    for error in check_caches():
        if not error.is_silenced():
            raise ConfigurationError(f"{error.msg} {error.hint} ({error.id})")


def _job_databases() -> Iterator[_RedisDatabase]:
    location = app.settings.url
    database = int(location.options.get("db", 0))
    if server := location.options.get("path") or location.service:
        yield server, database
    else:
        yield from ((_address(*address), database) for address in location.addresses)


def _cache_databases(cache: Mapping[str, Any]) -> Iterator[_RedisDatabase]:
    """Yield a cache's Redis databases, reading its settings as Django and django-redis do."""
    if not re.search("redis|valkey", f"{cache.get('BACKEND')} {cache.get('LOCATION')}".lower()):
        return
    given = cache.get("LOCATION") or ()
    options = {str(name).lower(): value for name, value in cache.get("OPTIONS", {}).items()}
    for url in re.split("[;,]", given) if isinstance(given, str) else given:
        try:
            parts = urlsplit(str(url).strip())
            on_socket, host = parts.scheme == "unix", parts.hostname or "localhost"
            numbers = parse_qs(parts.query).get("db") or ["" if on_socket else parts.path[1:]]
            database = int(numbers[0] or options.get("db", 0))
            if on_socket:
                yield parts.path, database
            elif "sentinels" in options:  # the host is the service's name
                yield parts.netloc.rpartition("@")[2], database
            elif parts.netloc:
                yield _address(host, parts.port or 6379), database
        except ValueError:  # the cache reports its own bad URL
            continue


def _address(host: str, port: int) -> Address:
    return "localhost" if host in LOOPBACK else host, port
