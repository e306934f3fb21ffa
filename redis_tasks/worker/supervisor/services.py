"""The supervisor's other threads, which keep its main thread out of Redis."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from redis.exceptions import RedisError

from redis_tasks.broker import RedisBroker, leases, queues
from redis_tasks.broker.connection.client import backoff
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.worker.common.logs import ErrorThrottle
from redis_tasks.worker.common.options import MAX_WATCHED_QUEUES

_FORGET_EVERY = 3600.0
_DISCOVER_EVERY = 2.5
_FOLLOW_EVERY = 1.0


def repeat(name: str, duty: Callable[[], float]) -> threading.Event:
    """Run `duty` for ever in a thread. It returns the seconds until it is due again.

    The event is set after its first round.
    """
    begun = threading.Event()

    def loop() -> None:
        errors = ErrorThrottle(name)
        while True:
            try:
                pause = duty()
                errors.clear()
            except Exception as error:
                errors.report(error, expected=isinstance(error, RedisError | BrokerUnavailable))
                pause = backoff(errors.count + 2, 5)
            begun.set()
            time.sleep(pause)

    threading.Thread(target=loop, name=name, daemon=True).start()
    return begun


def follow_failovers(broker: RedisBroker) -> None:
    """A primary that Sentinel has replaced goes on serving for seconds, and tells no client."""

    def look() -> float:
        broker.topology.refresh()
        return _FOLLOW_EVERY

    if broker.settings.url.kind == "sentinel":
        repeat("following failovers", look)


class Discovery:
    """Finds the queues that have been sent to, and forgets those that have long been unused."""

    def __init__(
        self, broker: RedisBroker, named: list[str], found: Callable[[set[str]], None]
    ) -> None:
        self._broker, self._client, self._found = broker, broker.client(), found
        self._named, self._served = named, set(named)
        self._forget_at = 0.0

    def __call__(self) -> float:
        prefix = self._broker.settings.prefix
        new = queues.known(self._client, prefix) - self._served
        if len(self._served) + len(new) > MAX_WATCHED_QUEUES:  # an empty one isn't worth its cost
            new = set(filter(self._has_work, new))
        if new:
            self._served = self._served | new
            self._found(self._served)
        if time.monotonic() >= self._forget_at:
            self._forget_at = time.monotonic() + _FORGET_EVERY
            with suppress(RedisError):
                queues.forget_unused(self._client, prefix, spare=self._named)
        return _DISCOVER_EVERY

    def _has_work(self, queue: str) -> bool:
        try:
            return queues.contents(self._client, self._broker.keys(queue)).has_work
        except RedisError:  # its shard may be down
            return False


class Burst:
    """Finds the moment when nothing is ready, and nothing is held by us or by a dead worker."""

    def __init__(
        self,
        broker: RedisBroker,
        queues: Callable[[], list[str]],
        ours: Callable[[], set[str]],
        finished: Callable[[], None],
    ) -> None:
        self._broker, self._client = broker, broker.client()
        self._queues, self._ours, self._finished = queues, ours, finished
        self._first_deadlines: dict[tuple[str, str], int] = {}
        self._last_quiet: object = None

    def __call__(self) -> float:
        quiet, versions = True, {}
        for queue in self._queues():
            backlog, ours = leases.backlog(self._client, self._broker.keys(queue)), self._ours()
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
