"""One queue as a child sees it: its consumer, and the thread that waits for it to have jobs."""

import threading
import time
from collections.abc import Callable, Coroutine
from functools import partial
from queue import SimpleQueue
from typing import Any

from redis_tasks.app.application import App
from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.consumer import Consumer, Exchange, ping, wait_for_job
from redis_tasks.execution.attempt import Attempt, AttemptContext
from redis_tasks.protocol.commands import Permit, Piggyback, Source
from redis_tasks.utils.clock import NEVER, backoff
from redis_tasks.utils.log import ErrorThrottle
from redis_tasks.worker.child.async_pool import AsyncPool
from redis_tasks.worker.child.pool import Work, WorkerPool
from redis_tasks.worker.child.stats import StatsBuffer
from redis_tasks.worker.child.watcher import Poller
from redis_tasks.worker.common.services import forwarder

_POLL = 0.05  # between waits that come back at once
_PAUSED_POLL = 1.0
_CANCEL_POLL = 0.25  # while it holds jobs
_SURELY_STARTED = 0.05  # after this long in its slot, a job's own code has begun
_TURN = 0.25  # after claiming only limited jobs for this long, it puts the others first for as long


class Subscription(AttemptContext):
    def __init__(
        self,
        app: App,
        client: Client,
        queue: str,
        name: str,
        pool: WorkerPool,
        coroutines: AsyncPool,
        wake: Callable[[], None],
        poller: Poller | None,
    ) -> None:
        """With a `poller`, the lane has no threads or connections of its own."""
        super().__init__(app, queue, name)
        self._coroutines, self._poller = coroutines, poller
        self._broker = broker = app.broker
        self._keys, self._wake = broker.keys(queue), wake
        self.consumer = Consumer(client, self._keys, name, broker.settings.lease, Work)
        self.forwarder = forwarder(broker, queue)
        self.pool = pool  # the one that its last job went to, and so probably its next
        self.stocked = True  # whether it may have a job; if not, the waiter is watching
        self.owed = False  # whether there is something to tell Redis
        self.broken = False
        self.paused = False  # then there is no waiter, and each visit asks for jobs
        self.visit_at = NEVER  # when it needs an exchange in any case
        self.try_other_crew_at = 0.0
        self.rated: list[Work] = []  # under a rate limit, which hasn't heard that they started
        self.stats = StatsBuffer()
        self._longest_pause = min(1.0, broker.settings.lease / 10)
        self._errors = ErrorThrottle(f"queue {queue}")
        self._clock_offset = 0.0
        self._check_at = NEVER  # when to ask again whether its jobs have been cancelled
        self._waiting = False
        self._requests: SimpleQueue[int] = SimpleQueue()
        self._only_limited_since, self._unlimited_first_until = NEVER, 0.0
        if not poller:
            _start(self._wait_on_request, f"wait:{queue}")

    @property
    def failing(self) -> bool:
        """Only a claim shows that a trouble is over, and a full crew makes none."""
        return self.broken or bool(self._errors.count and self.pool.free > 0)

    def redis_time(self) -> int:
        """In milliseconds."""
        return int((time.monotonic() + self._clock_offset) * 1000)

    def restart_timeout(self, run: Attempt) -> None:
        if isinstance(run, Work) and run.slot:
            run.given_back, run.rivals = 0.0, 0
            run.slot.move_deadline(run, time.monotonic() + run.time_limit)

    def seconds_running(self, run: Attempt) -> float:
        return time.monotonic() - run.slot.started if isinstance(run, Work) and run.slot else 0.0

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return self._coroutines.run_for_thread(coroutine)

    def note_claim(self, limited: bool) -> None:
        """Jobs that have waited at a limit go ahead of the others, but mustn't starve them."""
        since = min(self._only_limited_since, time.monotonic()) if limited else NEVER
        self._only_limited_since = since

    def exchange(
        self, want: int, suspects: bool = False, notes: Piggyback | None = None
    ) -> Exchange[Work] | None:
        """None if it failed. The lane is then `broken` until Redis answers again."""
        self.owed, self.stocked = False, self.stocked and not want
        epoch = self._broker.topology.epoch
        source = Source.QUARANTINE if suspects else self._source()
        try:
            reply = self.consumer.exchange(want, source, notes or self._notes())
        except Exception as error:
            self.owed = self.stocked = self.broken = True
            self._errors.report(error)
            if self._poller:
                self._poller.add(self._poll)
            else:
                _start(self._probe, f"probe:{self.queue}")
            return None
        now = time.monotonic()
        self._clock_offset = reply.now / 1e6 - now
        if reply.settled:
            self.stats.add(reply.settled, now)
        if not reply.in_sync:
            self.owed = self.stocked = True
            return reply
        self._heed(reply, now)
        if want:
            self._errors.clear()
            if reply.more:
                self.stocked = True
            elif not (suspects or self.paused or self._waiting):
                self._waiting = True
                if self._poller:
                    self._poller.add(self._poll)
                else:
                    self._requests.put(epoch)
        return reply

    def send_last_stats(self) -> None:
        if self.stats.due != NEVER and not self.broken:
            self.stats.due = 0.0
            self.exchange(0)

    def _source(self) -> Source:
        now = time.monotonic()
        if now > self._only_limited_since + _TURN:
            self._only_limited_since, self._unlimited_first_until = NEVER, now + _TURN
        return Source.UNLIMITED_FIRST if now < self._unlimited_first_until else Source.READY

    def _notes(self) -> Piggyback | None:
        now = time.monotonic()
        if now < self._check_at and now < self.stats.due and not self.rated:
            return None
        notes, rated, self.rated = Piggyback(), self.rated, []
        if now >= self.stats.due:
            notes.stats = self.stats.take(self.redis_time())
        if now >= self._check_at:
            self._check_at = now + _CANCEL_POLL
            notes.check = [run.job.id for run in self.consumer.held if not run.settlement]
        for run in rated:
            slot, limiter = run.slot, run.control.limiter
            if limiter and slot and slot.run is run and now > slot.started + _SURELY_STARTED:
                notes.started.append(Permit(run.job.id, limiter))
            elif not (run.settlement or run.lost):
                self.rated.append(run)
        return notes

    def _heed(self, reply: Exchange[Work], now: float) -> None:
        if reply.outgoing:
            self.forwarder.wake()
        if reply.cancelled:
            for run in self.consumer.held:
                if run.job.id in reply.cancelled:
                    run.cancelled, run.start_by = True, 0.0
        cancellations = self.consumer.cancellations
        if not (
            cancellations.any
            and cancellations.may_include(
                [r.job.id for r in self.consumer.held if not r.settlement]
            )
        ):
            self._check_at = NEVER
        elif self._check_at == NEVER:
            self._check_at, self.owed = now, True
        self.stocked |= self.paused and not reply.paused
        self.paused = reply.paused
        pause = _PAUSED_POLL if self.paused else NEVER
        if self.consumer.held:
            pause = _SURELY_STARTED if self.rated else _CANCEL_POLL
        if reply.next_due is not None:
            pause = min(pause, max(reply.next_due, 0.005))
        self.visit_at = min(now + pause, self.stats.due)

    def _poll(self, client: Client) -> bool:
        """Does the work of the waiter and of the probe. Returns whether the lane needs a visit."""
        if not (ping(client, self._keys) or self.broken):
            return False
        self._waiting = self.broken = False
        self.owed = self.stocked = True
        return True

    def _probe(self) -> None:
        """Backs off away from the feeder, which has other queues to serve."""
        client, failures, spent = self._broker.client(), self._errors.count, 0.0
        while True:
            time.sleep(max(0.0, backoff(failures - 1, self._longest_pause) - spent))
            started = time.monotonic()
            try:
                ping(client, self._keys)
                break
            except Exception as error:
                self._errors.report(error)
                failures, spent = failures + 1, time.monotonic() - started
        client.close()
        self.broken = False
        self._wake()

    def _wait_on_request(self) -> None:
        block = self._broker.settings.block
        wait = partial(wait_for_job, self._broker.client(), self._keys, self.name, block)
        while True:
            epoch = self._requests.get()
            while True:
                started = time.monotonic()
                try:
                    # After a failover, only an exchange shows what the new primary says we hold.
                    if self.stopping or epoch != self._broker.topology.epoch or wait():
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
