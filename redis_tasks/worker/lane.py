"""One queue as a child sees it: its consumer, and the thread that waits for it to have jobs."""

import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from redis.exceptions import RedisError

from redis_tasks.broker import Broker
from redis_tasks.broker.consumer import Consumer, Exchange, wait_for_job
from redis_tasks.broker.link import Link, backoff
from redis_tasks.worker.board import NEVER
from redis_tasks.worker.logs import Trouble
from redis_tasks.worker.slots import Crew, Work

_POLL = 0.05  # between waits that come back at once


class Lane:
    def __init__(
        self,
        broker: Broker,
        link: Link,
        queue: str,
        name: str,
        crew: Crew,
        wake: Callable[[], None],
    ) -> None:
        self.queue = queue
        self.consumer = Consumer(link, broker.keys(queue), name, broker.settings.lease, Work)
        self.crew = crew  # the one that its last job went to, and so probably its next
        self.stocked = True  # whether it may have a job; if not, the waiter is watching
        self.owed = False  # whether there is something to tell Redis
        self.broken = False
        self.visit_at = NEVER  # when it needs an exchange in any case
        self.try_other_crew_at = 0.0
        self._broker, self._name, self._wake = broker, name, wake
        self._keys = broker.keys(queue)
        self._longest_pause = min(1.0, broker.settings.lease / 10)
        self._trouble = Trouble(f"queue {queue}")
        self._clock_offset = 0.0
        self._waiting = False
        self._requests: SimpleQueue[None] = SimpleQueue()
        _start(self._wait_on_request, f"wait:{queue}")

    def redis_time(self) -> int:
        """In milliseconds."""
        return int((time.monotonic() + self._clock_offset) * 1000)

    def exchange(self, want: int, source: str) -> Exchange[Work] | None:
        """None if it failed. The lane is then `broken` until Redis answers again."""
        self.owed, self.stocked = False, self.stocked and not want
        try:
            reply = self.consumer.exchange(want, source)
        except Exception as error:
            self.owed = self.stocked = self.broken = True
            self._trouble.report(error, expected=isinstance(error, RedisError))
            _start(self._probe, f"probe:{self.queue}")
            return None
        now = time.monotonic()
        self._clock_offset = reply.now / 1e6 - now
        self.visit_at = NEVER if reply.next_due is None else now + max(reply.next_due, 0.005)
        if not reply.in_step:
            self.owed = self.stocked = True
        elif want:
            self._trouble.clear()
            if reply.more:
                self.stocked = True
            elif source == "ready" and not self._waiting:
                self._waiting = True
                self._requests.put(None)
        return reply

    def _probe(self) -> None:
        """Backs off away from the feeder, which has other queues to serve."""
        link, failures, spent = self._broker.link(), self._trouble.count, 0.0
        while True:
            time.sleep(max(0.0, backoff(failures - 1, self._longest_pause) - spent))
            started = time.monotonic()
            try:
                link.call(self._keys.base, (b"EXISTS", self._keys.ready))
                break
            except Exception as error:
                self._trouble.report(error, expected=isinstance(error, RedisError))
                failures, spent = failures + 1, time.monotonic() - started
        link.close()
        self.broken = False
        self._wake()

    def _wait_on_request(self) -> None:
        block = self._broker.settings.block
        wait = partial(wait_for_job, self._broker.link(), self._keys, self._name, block)
        while True:
            self._requests.get()
            while True:
                started = time.monotonic()
                try:
                    if wait():
                        break
                except Exception:  # the exchange that follows reports it, or polls a full Redis
                    time.sleep(max(0.0, started + 2 * _POLL - time.monotonic()))
                    break
                time.sleep(max(0.0, started + _POLL - time.monotonic()))
            self._waiting = False
            self.owed = self.stocked = True
            self._wake()


def _start(target: Callable[[], None], name: str) -> None:
    threading.Thread(target=target, name=name, daemon=True).start()
