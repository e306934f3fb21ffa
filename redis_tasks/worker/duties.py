"""The supervisor's other threads, which keep its main thread out of Redis."""

import threading
import time
from collections.abc import Callable
from contextlib import closing

from redis.exceptions import AuthenticationError, BusyLoadingError, RedisError, ResponseError

from redis_tasks.broker import Broker, leases
from redis_tasks.broker.link import Link, NotSent, backoff, is_passing, is_redirect
from redis_tasks.broker.scripts import script
from redis_tasks.errors import BrokerUnavailable, ConfigurationError
from redis_tasks.settings import Settings
from redis_tasks.verdicts import log
from redis_tasks.worker.logs import Trouble

_START_UP_PATIENCE = 3.0  # Redis may be starting beside us
_DISCOVER_EVERY = 2.5
_FOLLOW_EVERY = 1.0


def repeat(name: str, duty: Callable[[], float]) -> threading.Event:
    """Run `duty` for ever in a thread. It returns the seconds until it is due again.

    The event is set after its first round.
    """
    begun = threading.Event()

    def loop() -> None:
        trouble = Trouble(name)
        while True:
            try:
                pause = duty()
                trouble.clear()
            except Exception as error:
                trouble.report(error, expected=isinstance(error, RedisError | BrokerUnavailable))
                pause = backoff(trouble.count + 2, 5)
            begun.set()
            time.sleep(pause)

    threading.Thread(target=loop, name=name, daemon=True).start()
    return begun


def follow_failovers(broker: Broker) -> None:
    """A primary that Sentinel has replaced goes on serving for seconds, and tells no client."""

    def look() -> float:
        broker.topology.refresh()
        return _FOLLOW_EVERY

    if broker.settings.url.kind == "sentinel":
        repeat("following failovers", look)


def check_server(broker: Broker, queues: list[str]) -> None:
    """Raise, with one clear line, unless jobs are safe on this Redis."""
    link, url = broker.link(), broker.settings.url
    deadline = time.monotonic() + _START_UP_PATIENCE
    with closing(link):
        while True:
            try:
                return _try_server(broker, link, queues)
            except RedisError as error:
                cause = error.__cause__ if isinstance(error, NotSent) else error
                if isinstance(cause, AuthenticationError):
                    raise BrokerUnavailable(
                        f"Redis at {url} refused the user name or password: {cause}"
                    ) from None
                if isinstance(cause, BusyLoadingError):
                    deadline = time.monotonic() + _START_UP_PATIENCE
                if time.monotonic() > deadline or not is_passing(cause or error):
                    raise BrokerUnavailable(f"can't use Redis at {url}: {error}") from None
                time.sleep(0.1)


def _try_server(broker: Broker, link: Link, queues: list[str]) -> None:
    settings = broker.settings
    facts = [leases.server_facts(link, broker.keys(queue).base) for queue in queues]
    for server in facts:
        _check_facts(server, settings)
    for queue in queues:
        leases.register_queue(link, settings.prefix, queue)
    try:
        link.run(script("backlog"), broker.keys(queues[0]))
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


class Discovery:
    """Finds the queues that have been sent to."""

    def __init__(self, broker: Broker, found: Callable[[set[str]], None]) -> None:
        self._link, self._prefix, self._found = broker.link(), broker.settings.prefix, found

    def __call__(self) -> float:
        self._found(leases.known_queues(self._link, self._prefix))
        return _DISCOVER_EVERY


class Burst:
    """Finds the moment when nothing is ready, and nothing is held by us or by a dead worker."""

    def __init__(
        self,
        broker: Broker,
        queues: Callable[[], list[str]],
        ours: Callable[[], set[str]],
        finished: Callable[[], None],
    ) -> None:
        self._broker, self._link = broker, broker.link()
        self._queues, self._ours, self._finished = queues, ours, finished
        self._first_deadlines: dict[tuple[str, str], int] = {}
        self._last_quiet: object = None

    def __call__(self) -> float:
        quiet, versions = True, {}
        for queue in self._queues():
            backlog, ours = leases.backlog(self._link, self._broker.keys(queue)), self._ours()
            quiet &= not backlog.waiting
            for consumer, deadline in backlog.holding.items():
                # Another worker has shown that it is alive once its lease has moved.
                renewed = deadline > self._first_deadlines.setdefault((queue, consumer), deadline)
                quiet &= renewed and consumer not in ours
            versions[queue] = {name: backlog.versions.get(name) for name in ours}
        # Twice the same, or a job could have sent one to a queue that was already looked at.
        if quiet and versions == self._last_quiet:
            self._finished()
            return 1.0
        self._last_quiet = versions if quiet else None
        return 0.02
