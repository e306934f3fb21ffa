"""Does a subscription's blocking work in other threads, so that the fetcher never waits for it.

When a wait is over, its thread posts an event to the fetcher, which then updates its state.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from queue import SimpleQueue

from redis_tasks.broker import RedisBroker
from redis_tasks.broker.consumer import ping, wait_for_job
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.execution.attempt import AttemptContext
from redis_tasks.protocol.keys import Keys
from redis_tasks.utils.clock import backoff
from redis_tasks.utils.log import ErrorThrottle
from redis_tasks.utils.service import Service
from redis_tasks.worker.common.options import MAX_WATCHED_QUEUES
from redis_tasks.worker.common.services import forwarder

_MIN_WAIT = 0.05  # waits that return at once are spaced this far apart
_POLL_EVERY = 0.5

Event = Callable[[], None]  # the fetcher calls it at the start of its next turn
Post = Callable[[Event], None]


class Watcher(ABC):
    """Waits on behalf of one subscription."""

    def __init__(self, context: AttemptContext, post: Post) -> None:
        self._context, self._post = context, post
        self._broker = context.app.broker
        self._keys = self._broker.keys(context.queue)
        self.forwarder = forwarder(self._broker, context.queue)

    @abstractmethod
    def wait_for_job(self, epoch: int, then: Event) -> None:
        """Post `then` when the queue may have a job. `epoch` dates from the last claim."""

    @abstractmethod
    def wait_for_redis(self, errors: ErrorThrottle, then: Event) -> None:
        """Post `then` when the queue's server answers again."""


class BlockingWatcher(Watcher):
    """Has a thread and a connection of its own, and so notices a new job at once."""

    def __init__(self, context: AttemptContext, post: Post) -> None:
        super().__init__(context, post)
        self._requests: SimpleQueue[tuple[int, Event]] = SimpleQueue()
        threading.Thread(target=self._serve, name=f"wait:{context.queue}", daemon=True).start()

    def wait_for_job(self, epoch: int, then: Event) -> None:
        self._requests.put((epoch, then))

    def wait_for_redis(self, errors: ErrorThrottle, then: Event) -> None:
        name = f"reconnect:{self._context.queue}"
        threading.Thread(
            target=self._reconnect, args=[errors, then], name=name, daemon=True
        ).start()

    def _serve(self) -> None:
        client, block = self._broker.client(), self._broker.settings.block
        while True:
            epoch, then = self._requests.get()
            # After a failover, only an exchange shows which jobs the new primary thinks we hold.
            while not self._context.stopping and epoch == self._broker.topology.epoch:
                started = time.monotonic()
                try:
                    if wait_for_job(client, self._keys, self._context.consumer, block):
                        break
                except Exception:  # the next exchange reports it; a full Redis is polled this way
                    _sleep_until(started + 2 * _MIN_WAIT)
                    break
                _sleep_until(started + _MIN_WAIT)
            self._post(then)

    def _reconnect(self, errors: ErrorThrottle, then: Event) -> None:
        """Ping with a backoff. The errors aren't cleared here, since a claim may still fail."""
        longest = min(1.0, self._broker.settings.lease / 10)
        with closing(self._broker.client()) as client:
            last_try = time.monotonic()
            while True:
                _sleep_until(last_try + backoff(errors.count - 1, longest))
                last_try = time.monotonic()
                try:
                    ping(client, self._keys)
                    break
                except Exception as error:
                    errors.report(error)
        self._post(then)


class Poller:
    """One thread and one connection, which check on many queues twice a second."""

    def __init__(self, broker: RedisBroker, post: Post) -> None:
        self._client, self._post = broker.client(), post
        self._waits: SimpleQueue[tuple[Keys, bool, Event]] = SimpleQueue()
        Service("polling queues", self._tick).start()

    def add(self, keys: Keys, needs_job: bool, then: Event) -> None:
        """Post `then` when the queue's server answers, and with `needs_job` when it has a job."""
        self._waits.put((keys, needs_job, then))

    def _tick(self) -> float:
        for _ in range(self._waits.qsize()):
            keys, needs_job, then = wait = self._waits.get()
            try:
                is_over = ping(self._client, keys) or not needs_job
            except BrokerUnavailable:  # the supervisor reports an outage
                is_over = False
            if is_over:
                self._post(then)
            else:
                self._waits.put(wait)
        return _POLL_EVERY


class PollingWatcher(Watcher):
    def __init__(self, context: AttemptContext, post: Post, poller: Poller) -> None:
        super().__init__(context, post)
        self._poller = poller

    def wait_for_job(self, epoch: int, then: Event) -> None:
        self._poller.add(self._keys, True, then)

    def wait_for_redis(self, errors: ErrorThrottle, then: Event) -> None:
        self._poller.add(self._keys, False, then)


class WatcherFactory:
    """Gives the first MAX_WATCHED_QUEUES queues a blocking watcher each, and polls the rest."""

    def __init__(self) -> None:
        self._count = 0
        self._poller: Poller | None = None

    def __call__(self, context: AttemptContext, post: Post) -> Watcher:
        self._count += 1
        if self._count <= MAX_WATCHED_QUEUES:
            return BlockingWatcher(context, post)
        self._poller = self._poller or Poller(context.app.broker, post)
        return PollingWatcher(context, post, self._poller)


def _sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.monotonic()))
