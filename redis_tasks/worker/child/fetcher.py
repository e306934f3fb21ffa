"""A child's exchanges with Redis, one turn at a time: acknowledges, claims, and hands back."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic, sleep

from redis_tasks.app.application import App
from redis_tasks.broker.consumer import Exchange
from redis_tasks.execution import quarantine, transitions
from redis_tasks.tasks.registry import registry
from redis_tasks.utils.log import ErrorThrottle
from redis_tasks.worker.child import dispatch
from redis_tasks.worker.child.async_pool import AsyncPool
from redis_tasks.worker.child.pool import Work, WorkerPool
from redis_tasks.worker.child.subscription import Subscription
from redis_tasks.worker.child.thread_pool import ThreadPool
from redis_tasks.worker.child.watcher import Poller
from redis_tasks.worker.common import logs
from redis_tasks.worker.common.options import MAX_WATCHED_QUEUES, ChildConfig
from redis_tasks.worker.common.slot_table import SlotTable

_BUSY_TICK = 0.01  # while jobs wait in this process, or their acknowledgements do
_IDLE_TICK = 0.25
_OTHER_CREW_EVERY = 0.25
_LAST_FORWARDS = 1.0


class Fetcher:
    def __init__(
        self,
        app: App,
        config: ChildConfig,
        table: SlotTable,
        retire_if_worn_out: Callable[[int], None],
        retire: Callable[[str], None],
    ) -> None:
        flags = config.options
        self._signals: SimpleQueue[None] = SimpleQueue()
        rows = range(flags.threads, flags.threads + flags.coroutines)
        self.threads = ThreadPool(app, table, self.wake, self.fetch_inline, retire, flags.threads)
        self.coroutines = AsyncPool(app, table, self.wake, rows)
        self.pools: tuple[WorkerPool, WorkerPool] = self.threads, self.coroutines
        self.stopping = False
        self._broker, self._config, self._table = app.broker, config, table
        self._app, self._client = app, self._broker.client()
        self._retire_if_worn_out = retire_if_worn_out
        self._subscriptions: list[Subscription] = []
        self._new_queues = deque(config.queues)
        self._poller: Poller | None = None
        self._group_size = config.group_size
        self._turning = threading.Lock()
        self._next_turn = 0.0
        self._errors = ErrorThrottle("the fetcher", expected=())
        self._started = self._finished = self._unacknowledged = 0

    @property
    def subscriptions(self) -> list[Subscription]:
        return list(self._subscriptions)

    def wake(self) -> None:
        self._signals.put(None)

    def fetch_inline(self) -> None:
        """Take a turn in the calling thread, which is quicker than waking the feeder's."""
        if not self._turning.acquire(False):
            return self.wake()
        try:
            if monotonic() + self._safe_turn() < self._next_turn:
                self.wake()
        finally:
            self._turning.release()

    def serve(self, queues: list[str]) -> None:
        self._new_queues.extend(queues)
        self.wake()

    def stop(self) -> None:
        """Start nothing new. Safe in a signal handler."""
        self.stopping = self.threads.closed = self.coroutines.closed = True
        for subscription in self._subscriptions:
            subscription.stopping = True
        self.wake()

    def run(self) -> None:
        """Returns once it has been stopped and holds nothing."""
        while True:
            with self._turning:
                if self._is_done():
                    break
                pause = self._safe_turn()
                self._next_turn = monotonic() + pause
            self._rest(pause)
        deadline = monotonic() + _LAST_FORWARDS
        for subscription in self._subscriptions:
            subscription.forwarder.wait_until_idle(deadline - monotonic())
            if monotonic() < deadline:  # a silent Redis must not cost a timeout per queue
                with self._turning:
                    subscription.send_last_stats()

    def _rest(self, seconds: float) -> None:
        with suppress(Empty):
            self._signals.get(seconds > 0, max(seconds, 0))
            for _ in range(self._signals.qsize()):
                self._signals.get()

    def _is_done(self) -> bool:
        return self.stopping and not any(
            subscription.consumer.held for subscription in self._subscriptions
        )

    def _safe_turn(self) -> float:
        try:
            return self._turn()
        except Exception as error:
            self._errors.report(error)
            sleep(0.1)
            return 0

    def _turn(self) -> float:
        """One round over the queues. Returns how long the next can wait."""
        while self._new_queues:
            self._subscribe(self._new_queues.popleft())
        self._collect()
        subscriptions = [
            subscription for subscription in self._subscriptions if not subscription.broken
        ]
        strict, now = self._config.options.strict, monotonic()
        for subscription in subscriptions:
            if subscription.paused and now >= subscription.visit_at:
                subscription.stocked = True
        sharing = 1 if strict else sum(subscription.stocked for subscription in subscriptions)
        served = None
        for subscription in subscriptions:
            now, want = monotonic(), 0
            if subscription.stocked and sharing > 0:
                want = self._want(subscription, sharing, now)
            if want or subscription.owed or now >= subscription.visit_at:
                self._table.note_fetcher(now, self._unacknowledged)
                if reply := subscription.exchange(want, self._group_size is not None):
                    self._digest(subscription, reply, now)
            if want:
                served = subscription
                sharing -= subscription.stocked if strict else 1  # in order: it may have more
        if served and not strict:
            first = self._subscriptions.index(served) + 1  # the next turn begins after it
            self._subscriptions = self._subscriptions[first:] + self._subscriptions[:first]
        return self._pause()

    def _subscribe(self, queue: str) -> None:
        if len(self._subscriptions) == MAX_WATCHED_QUEUES:
            self._poller = Poller(self._broker.client(), self.wake)
        place = self._app, self._client, queue, self._config.consumer
        self._subscriptions.append(
            Subscription(*place, self.threads, self.coroutines, self.fetch_inline, self._poller)
        )

    def _pause(self) -> float:
        now = monotonic()
        self._table.note_fetcher(now, self._unacknowledged)
        subscriptions = [
            subscription for subscription in self._subscriptions if not subscription.broken
        ]
        busy = any(pool.outstanding for pool in self.pools)
        if (
            self._group_size is not None
            and not busy
            and not any(subscription.stocked or subscription.owed for subscription in subscriptions)
        ):
            self.stopping = True
        if self._is_done():
            return 0
        if any(
            subscription.owed or (subscription.stocked and self._room(subscription.pool) > 0)
            for subscription in subscriptions
        ):
            return 0
        for pool in self.pools:
            # A lone job for idle threads is taken at once, and its thread calls when it is done.
            lone = pool is self.threads and pool.outstanding == 1
            if pool.finished or not (lone or pool.todo.empty()):
                return _BUSY_TICK
        return min([_IDLE_TICK, *(subscription.visit_at - now for subscription in subscriptions)])

    def _collect(self) -> None:
        now = monotonic()
        for pool in self.pools:
            if not pool.outstanding:
                continue
            if pool.prefetch_is_stale(now) or (self.stopping and not pool.todo.empty()):
                pool.take_back()
            runs = pool.collect()
            ran = [run for run in runs if run.outcome]
            logs.successes([run for run in ran if run.succeeded])
            self._started -= len(runs) - len(ran)
            self._finished += len(ran)
            for run in runs:
                if run.lost:  # there is nothing to acknowledge
                    if run.acknowledged:
                        run.acknowledged()
                    continue
                self._unacknowledged += run.outcome is not None
                run.settlement = run.outcome or transitions.safely(transitions.requeue, run)
                run.host.owed = True
            if ran:
                self._retire_if_worn_out(self._finished)
        if self._idles_beside_its_last_jobs():
            self._retire_if_worn_out(self._finished + len(self._table.running()))

    def _idles_beside_its_last_jobs(self) -> bool:
        """They may be long. Until one job has ended it stays, or processes would pile up."""
        last = self._started == self._config.options.max_jobs and self._finished > 0
        return last and not self.stopping and all(pool.free > 0 for pool in self.pools)

    def _room(self, pool: WorkerPool) -> int:
        """How many more jobs `crew` should be given."""
        if self.stopping:
            return 0
        if self._group_size is not None:
            held = sum(len(subscription.consumer.held) for subscription in self._subscriptions)
            return min(pool.free, max(self._group_size, quarantine.ALONE) - held)
        room = pool.free + pool.prefetch
        for subscription in self._subscriptions:
            if subscription.broken and pool is self.threads:  # these threads are waiting for Redis
                room -= sum(
                    run.settlement is not None and bool(run.acknowledged)
                    for run in subscription.consumer.held
                )
        if most := self._config.options.max_jobs:
            room = min(room, most - self._started)
        return room

    def _want(self, subscription: Subscription, sharing: int, now: float) -> int:
        room = self._room(subscription.pool)
        if room > 0:
            # Free slots are shared out, since the jobs that take them may be long.
            free = max(subscription.pool.free, 0)
            return max(1, room - free + -(-free // sharing)) if sharing > 1 else room
        other = self.coroutines if subscription.pool is self.threads else self.threads
        if now >= subscription.try_other_crew_at and other.free > 0 and self._room(other) > 0:
            subscription.try_other_crew_at = now + _OTHER_CREW_EVERY
            return int(any(task.is_async for task in list(registry.values())))
        return 0

    def _digest(self, subscription: Subscription, reply: Exchange[Work], asked_at: float) -> None:
        for run in reply.settled:
            if run.outcome:
                self._unacknowledged -= 1
                if run.acknowledged:
                    run.acknowledged()
        for run in reply.lost:
            what = "was given to another worker: the lease ran out; or else Redis has lost its data"
            transitions.note(logging.WARNING, run, what)
            run.lost, run.start_by = True, 0.0
        if not reply.in_sync or len(reply.settled) > 1:
            subscription.owed |= any(run.settlement for run in subscription.consumer.held)
        if reply.claimed:
            self._dispatch(subscription, reply, asked_at + self._broker.settings.lease / 2)

    def _select_suspects(
        self, subscription: Subscription, runs: list[Work], size: int
    ) -> list[Work]:
        """Suspects that need a smaller group go back, and end this process's work on the queue."""
        if others := [run for run in runs if not quarantine.may_run(run.history, size)]:
            dispatch.refuse(subscription, others)
            subscription.stocked = False
        return [run for run in runs if not run.settlement]

    def _dispatch(self, subscription: Subscription, reply: Exchange[Work], start_by: float) -> None:
        runs = dispatch.decode_one(subscription, reply)
        if self._group_size is not None:
            runs = self._select_suspects(subscription, runs, self._group_size)
        if notes := transitions.opening_notes(
            runs, subscription.consumer.cancellations, racing=True
        ):
            asked_at, answer = monotonic(), subscription.exchange(0, notes=notes)
            if not (answer and answer.in_sync):  # they may have been cancelled, or lost
                dispatch.refuse(subscription, runs)
                runs = []
            if answer:
                transitions.take_answer(runs, answer)
                self._digest(subscription, answer, asked_at)
                if answer.early:
                    runs, subscription.owed = [run for run in runs if not run.settlement], True
        plain, asynchronous = dispatch.admit(subscription, runs, reply.now // 1000, start_by)
        self._started += len(plain) + len(asynchronous)
        shares = zip(self.pools, (plain, asynchronous), strict=True)
        for pool, share in sorted(shares, key=lambda pair: len(pair[1])):
            if share:
                subscription.pool = pool
                pool.give(share, monotonic())
