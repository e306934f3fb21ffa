"""Does a subscription's blocking work in other threads, so that the fetcher never waits for it.

When a wait is over, its thread posts an event to the fetcher, which then updates its state.
"""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from queue import SimpleQueue

from redis_tasks.broker import RedisBroker
from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.consumer import ping, wait_for_job
from redis_tasks.execution.attempt import AttemptContext
from redis_tasks.utils.clock import backoff
from redis_tasks.utils.log import ErrorThrottle
from redis_tasks.worker.child.poller import Poller
from redis_tasks.worker.common.many_queues import MAX_WATCHED_QUEUES, quiet_queues_share
from redis_tasks.worker.common.services import forwarder

_MIN_WAIT = 0.05  # waits that return at once are spaced this far apart

Event = Callable[[], None]  # the fetcher calls it at the start of its next turn
Post = Callable[[Event], None]


class Watchers:
    """Makes a child's watchers, and holds what they share."""

    def __init__(self, broker: RedisBroker) -> None:
        self.spare_threads = threading.Semaphore(MAX_WATCHED_QUEUES)
        self._broker, self.count = broker, 0
        self._poller: Poller | None = None
        self._lock = threading.Lock()

    def add(self, context: AttemptContext, post: Post) -> "Watcher":
        self.count += 1
        return Watcher(context, post, self)

    @property
    def polls_quiet_queues(self) -> bool:
        """Whether a queue loses its thread while it has no jobs."""
        return quiet_queues_share(self._broker.settings, self.count)

    @property
    def poller(self) -> Poller:
        with self._lock:
            self._poller = self._poller or Poller(self._broker)
            return self._poller


class Watcher:
    """Waits on behalf of one subscription.

    With a thread and a connection of its own, it notices a job at once. Otherwise the poller looks.
    """

    def __init__(self, context: AttemptContext, post: Post, shared: Watchers) -> None:
        self._context, self._post, self._shared = context, post, shared
        self._broker = context.app.broker
        self._keys = self._broker.keys(context.queue)
        self.forwarder = forwarder(self._broker, context.queue)
        self._requests: SimpleQueue[tuple[int, Event]] = SimpleQueue()
        self._has_thread = False

    def wait_for_job(self, epoch: int, then: Event) -> None:
        """Post `then` when the queue may have a job. `epoch` dates from the last claim."""
        if not (self._has_thread or self._shared.polls_quiet_queues):
            self._start_thread()
        if self._has_thread:
            self._requests.put((epoch, then))
        else:
            self._poll(epoch, then)

    def wait_for_redis(self, errors: ErrorThrottle, then: Event) -> None:
        """Post `then` when the queue's server answers again."""
        if self._has_thread or self._shared.count <= MAX_WATCHED_QUEUES:
            name = f"reconnect:{self._context.queue}"
            threading.Thread(
                target=self._reconnect, args=[errors, then], name=name, daemon=True
            ).start()
        else:
            self._shared.poller.add(self._keys, None, partial(self._post, then))

    def _poll(self, epoch: int, then: Event) -> None:
        def found_job() -> None:
            self._start_thread()  # more jobs will probably follow
            self._post(then)

        self._shared.poller.add(self._keys, epoch, found_job)

    def _start_thread(self) -> None:
        if self._shared.spare_threads.acquire(blocking=False):
            name = f"wait:{self._context.queue}"
            try:
                threading.Thread(target=self._serve, name=name, daemon=True).start()
                self._has_thread = True
            except RuntimeError:  # the system has no thread to spare, so the poller goes on
                self._shared.spare_threads.release()

    def _serve(self) -> None:
        with closing(self._broker.client()) as client:
            while True:
                epoch, then = self._requests.get()
                if not self._block(client, epoch):
                    break
                self._post(then)
        self._has_thread = False
        self._shared.spare_threads.release()
        self._poll(epoch, then)

    def _block(self, client: Client, epoch: int) -> bool:
        """Wait until an exchange is needed. Return False if the poller should wait instead."""
        block = self._broker.settings.block
        # After a failover, only an exchange shows which jobs the new primary thinks we hold.
        while not self._context.stopping and epoch == self._broker.topology.epoch:
            started = time.monotonic()
            try:
                if wait_for_job(client, self._keys, self._context.consumer, block):
                    break
            except Exception:  # the next exchange reports it; a full Redis is polled this way
                _sleep_until(started + 2 * _MIN_WAIT)
                break
            if self._shared.polls_quiet_queues:
                return False
            _sleep_until(started + _MIN_WAIT)
        return True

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


def _sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.monotonic()))
