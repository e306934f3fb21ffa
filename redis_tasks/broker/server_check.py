"""Checks that a Redis server can keep the guarantees. Workers and `doctor` share the rules."""

import socket
import ssl
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from redis.exceptions import AuthenticationError, InvalidResponse, RedisError, ResponseError

from redis_tasks.broker import queues
from redis_tasks.broker.connection.client import Client, NotSent, is_redirect, is_transient
from redis_tasks.broker.connection.scripts import script
from redis_tasks.config.settings import Settings
from redis_tasks.errors import BrokerUnavailable, ConfigurationError
from redis_tasks.protocol.keys import queue_keys
from redis_tasks.utils.clock import backoff
from redis_tasks.utils.log import ErrorThrottle, log

ServerInfo = Mapping[str, str]

# An unknown host name may be a typing mistake, or that of a container which hasn't started yet.
_UNKNOWN_HOST_PATIENCE = 20.0


def server_info(client: Client, key: bytes) -> dict[str, str]:
    """Return the INFO of the server that holds `key`. It is empty if that command is denied."""
    try:
        lines = client.call(key, (b"INFO",)).decode(errors="replace").splitlines()
    except ResponseError:
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)


def is_too_old(version: str) -> bool:
    return tuple(map(int, version.split(".")[:2])) < (6, 2)


def evicts_jobs(policy: str) -> bool:
    """Return whether this `maxmemory-policy` may evict keys without an expiry, such as jobs."""
    return policy.startswith("allkeys")


def wait_for_server(
    client: Client, settings: Settings, named: Sequence[str], will_discover: bool
) -> None:
    """Wait until Redis answers, and register the `named` queues. Raise if waiting wouldn't help."""
    url, started = settings.url, time.monotonic()
    errors = ErrorThrottle(f"waiting for Redis at {url}", (RedisError,))
    with closing(client):
        while True:
            try:
                _try_server(client, settings, named)
                if will_discover:
                    queues.registered(client, settings.prefix)
                return
            except RedisError as error:
                if any(isinstance(cause, AuthenticationError) for cause in _causes(error)):
                    raise BrokerUnavailable(
                        f"Redis at {url} refused the user name or password: {error}"
                    ) from None
                if not _is_worth_waiting(error, time.monotonic() - started):
                    raise BrokerUnavailable(f"can't use Redis at {url}: {error}") from None
                errors.report(error)
                time.sleep(backoff(errors.count + 2, 0.5))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _is_worth_waiting(error: RedisError, waited: float) -> bool:
    for cause in _causes(error):
        if isinstance(cause, socket.gaierror):
            return waited < _UNKNOWN_HOST_PATIENCE
        if isinstance(cause, ssl.SSLError):
            return isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError)
        if isinstance(cause, InvalidResponse | ConfigurationError):
            return False
    return is_transient((error.__cause__ or error) if isinstance(error, NotSent) else error)


def _try_server(client: Client, settings: Settings, named: Sequence[str]) -> None:
    keys = [queue_keys(settings.prefix, queue) for queue in named]
    infos = [server_info(client, each.base) for each in keys]
    for info in infos:
        _refuse_unsuitable(info, settings)
    for queue in named:
        queues.register(client, settings.prefix, queue, settings.url.name)
    try:
        client.run(script("admin/backlog"), keys[0])
    except ResponseError as error:
        if is_redirect(error):  # where INFO is denied, only this shows that it is a cluster
            _refuse_unsuitable({"cluster_enabled": "1"}, settings)
        if "WRONGTYPE" not in str(error):  # that error affects one queue, and someone may fix it
            raise
    if not (all(infos) or settings.allow_eviction):
        log.warning("can't check that Redis at %s never evicts jobs: INFO is denied", settings.url)


def _refuse_unsuitable(info: ServerInfo, settings: Settings) -> None:
    if info.get("cluster_enabled") == "1" and not settings.url.is_cluster:
        raise ConfigurationError(f"Redis at {settings.url} is a cluster: use redis+cluster://")
    if info.get("redis_mode", info.get("server_mode")) == "sentinel":
        raise ConfigurationError(f"Redis at {settings.url} is a Sentinel: use redis+sentinel://")
    if is_too_old(info.get("redis_version", "6.2")):
        raise ConfigurationError(f"Redis at {settings.url} is too old: 6.2 or later is needed")
    policy = info.get("maxmemory_policy", "")
    if evicts_jobs(policy) and not settings.allow_eviction:
        raise ConfigurationError(
            f"Redis at {settings.url} may evict jobs (maxmemory-policy is {policy}). "
            "Set it to noeviction, or accept the risk with ALLOW_EVICTION"
        )
