"""What a worker checks before it takes jobs."""

import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from redis.exceptions import AuthenticationError, InvalidResponse, RedisError, ResponseError

from redis_tasks.broker import RedisBroker, leases, queues
from redis_tasks.broker.connection.client import Client, NotSent, backoff, is_redirect, is_transient
from redis_tasks.broker.connection.scripts import script
from redis_tasks.config.settings import Settings
from redis_tasks.errors import BrokerUnavailable, ConfigurationError
from redis_tasks.execution.transitions import log
from redis_tasks.worker.common.logs import ErrorThrottle

# An unknown host name may be a typing mistake, or that of a container which hasn't started yet.
_UNKNOWN_HOST_PATIENCE = 20.0
_BLOCKING_MODULES = ("threading", "thread", "queue", "socket", "select", "time", "signal", "os")


def refuse_green_threads() -> None:
    if library := green_thread_library():
        raise ConfigurationError(
            f"{library} has patched the standard library, and a worker needs real threads. Patch "
            f"only the web process: let the server do it (gunicorn -k {library}), or move the call "
            "into wsgi.py or gunicorn.conf.py, or another module that the worker doesn't import."
        )


def green_thread_library() -> str | None:
    """The name of the library that has patched this process's blocking calls, if one has."""
    for module, test in (
        ("gevent.monkey", "is_module_patched"),
        ("eventlet.patcher", "is_monkey_patched"),
    ):
        is_patched = getattr(sys.modules.get(module), test, None)
        if is_patched and any(map(is_patched, _BLOCKING_MODULES)):
            return module.partition(".")[0]
    return None


def wait_for_server(
    broker: RedisBroker, named: list[str], discover: Callable[[], object] | None
) -> None:
    """Wait until Redis answers. Raises, with one clear line, if waiting wouldn't help."""
    url, started = broker.settings.url, time.monotonic()
    errors = ErrorThrottle(f"waiting for Redis at {url}")
    with closing(broker.client()) as client:
        while True:
            try:
                _try_server(broker, client, named)
                if discover:
                    discover()
                return
            except RedisError as error:
                if any(isinstance(cause, AuthenticationError) for cause in _causes(error)):
                    raise BrokerUnavailable(
                        f"Redis at {url} refused the user name or password: {error}"
                    ) from None
                if not _may_pass(error, time.monotonic() - started):
                    raise BrokerUnavailable(f"can't use Redis at {url}: {error}") from None
                errors.report(error, expected=True)
                time.sleep(backoff(errors.count + 2, 0.5))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _may_pass(error: RedisError, waited: float) -> bool:
    for cause in _causes(error):
        if isinstance(cause, socket.gaierror):
            return waited < _UNKNOWN_HOST_PATIENCE
        if isinstance(cause, ssl.SSLError):
            return isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError)
        if isinstance(cause, InvalidResponse | ConfigurationError):
            return False
    return is_transient((error.__cause__ or error) if isinstance(error, NotSent) else error)


def _try_server(broker: RedisBroker, client: Client, named: list[str]) -> None:
    settings = broker.settings
    facts = [leases.server_facts(client, broker.keys(queue).base) for queue in named]
    for server in facts:
        _check_facts(server, settings)
    for queue in named:
        queues.register(client, settings.prefix, queue)
    try:
        client.run(script("admin/backlog"), broker.keys(named[0]))
    except ResponseError as error:
        if is_redirect(error) and settings.url.kind != "cluster":  # INFO was denied
            _check_facts({"cluster_enabled": "1"}, settings)
        if "WRONGTYPE" not in str(error):  # that is one queue's trouble, and may pass
            raise
    if not (all(facts) or settings.allow_eviction):
        log.warning("can't check that Redis at %s never evicts jobs: INFO is denied", settings.url)


def _check_facts(server: dict[str, str], settings: Settings) -> None:
    if server.get("cluster_enabled") == "1" and settings.url.kind != "cluster":
        raise ConfigurationError(f"Redis at {settings.url} is a cluster: use redis+cluster://")
    if server.get("redis_mode", server.get("server_mode")) == "sentinel":
        raise ConfigurationError(f"Redis at {settings.url} is a Sentinel: use redis+sentinel://")
    if tuple(map(int, server.get("redis_version", "6.2").split(".")[:2])) < (6, 2):
        raise ConfigurationError(f"Redis at {settings.url} is too old: 6.2 or later is needed")
    policy = server.get("maxmemory_policy", "")
    if policy.startswith("allkeys") and not settings.allow_eviction:
        raise ConfigurationError(
            f"Redis at {settings.url} may evict jobs (maxmemory-policy is {policy}). "
            "Set it to noeviction, or accept the risk with ALLOW_EVICTION"
        )
