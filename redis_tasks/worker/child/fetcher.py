"""Makes all of a child's exchanges with Redis: it acknowledges finished jobs and claims more.

The fetcher works in turns, one thread at a time. After each turn, every job that the child has
claimed is either in a pool or has a settlement, which the next exchange will send.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain
from queue import Empty, SimpleQueue

from redis_tasks.app.application import App
from redis_tasks.broker.consumer import Exchange
from redis_tasks.execution import admission, batches, quarantine
from redis_tasks.execution.attempt import FINISHED, Attempt, AttemptContext, Revocation, worker_name
from redis_tasks.execution.executor import Executor
from redis_tasks.execution.reporting import log_job
from redis_tasks.execution.transitions import requeue, settle
from redis_tasks.utils.log import ErrorThrottle
from redis_tasks.worker.child.async_pool import AsyncPool
from redis_tasks.worker.child.capacity import Capacity
from redis_tasks.worker.child.pool import WorkerPool
from redis_tasks.worker.child.queue_order import QueueOrder
from redis_tasks.worker.child.subscription import State, Subscription
from redis_tasks.worker.child.thread_pool import ThreadPool
from redis_tasks.worker.child.watcher import Event, Post, Watcher
from redis_tasks.worker.common.logs import log_successes
from redis_tasks.worker.common.options import ChildConfig
from redis_tasks.worker.common.slot_table import SlotTable

_BUSY_PAUSE = 0.01  # between turns, while jobs or acknowledgements are waiting in this process
_IDLE_PAUSE = 0.25
_FORWARD_AT_EXIT = 1.0  # follow-ups that aren't delivered by then stay for the next worker


class Fetcher:
    """Claims jobs for the pools, and settles them when they come back.

    `retire(reason)` asks for a new child. `retire_if_due(jobs_done)` does that only at a limit.
    """

    def __init__(
        self,
        app: App,
        config: ChildConfig,
        table: SlotTable,
        make_watcher: Callable[[AttemptContext, Post], Watcher],
        retire_if_due: Callable[[int], None],
        retire: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._app, self._config, self._table, self._clock = app, config, table, clock
        self._make_watcher, self._retire_if_due = make_watcher, retire_if_due
        self._client = app.broker.client()
        options, executor = config.options, Executor(app, app.framework.worker_scope())
        async_slots = range(options.threads, options.threads + options.coroutines)
        self.threads = ThreadPool(
            executor, table, options.threads, self.wake, self.fetch_inline, retire
        )
        self.coroutines = AsyncPool(executor, table, async_slots, self.wake)
        self.pools: tuple[WorkerPool, WorkerPool] = self.threads, self.coroutines
        self.stopping = False
        self._capacity = Capacity(*self.pools, options.max_jobs, config.group_size)
        self._order = QueueOrder[Subscription](options.strict)
        self._by_context: dict[AttemptContext, Subscription] = {}
        self._holding: set[Subscription] = set()  # those that hold jobs
        self._has_batches = False  # some job has been run in a batch
        self._unacknowledged = 0  # jobs that have run, and whose settlement Redis hasn't confirmed
        self._events: deque[Event] = deque()
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self._turn_lock = threading.Lock()
        self._next_turn_at = 0.0
        self._errors = ErrorThrottle("the fetcher", expected=())
        self.serve(config.queues)

    # Any thread may call these.

    @property
    def subscriptions(self) -> list[Subscription]:
        return self._order.queues

    def wake(self) -> None:
        """Have the fetcher's own thread take a turn."""
        self._wake_ups.put(None)

    def fetch_inline(self) -> None:
        """Take a turn in the calling thread, which is quicker than waking the fetcher's."""
        if not self._turn_lock.acquire(False):
            return self.wake()
        try:
            if self._clock() + self._turn_or_log() < self._next_turn_at:
                self.wake()
        finally:
            self._turn_lock.release()

    def serve(self, queues: list[str]) -> None:
        self._events.extend(partial(self._subscribe, queue) for queue in queues)
        self.wake()

    def stop(self) -> None:
        """Start no more jobs. A signal handler may call this."""
        self.stopping = True
        for subscription in self.subscriptions:
            subscription.context.stopping = True
        self.wake()

    def _post(self, event: Event) -> None:
        self._events.append(event)
        self.fetch_inline()

    # The fetcher's own thread

    def run(self) -> None:
        """Take turns until the fetcher has been stopped and holds no job."""
        while True:
            with self._turn_lock:
                if self.is_done():
                    break
                pause = self._turn_or_log()
                self._next_turn_at = self._clock() + pause
            with suppress(Empty):
                self._wake_ups.get(pause > 0, max(pause, 0))
                for _ in range(self._wake_ups.qsize()):
                    self._wake_ups.get()
        deadline = self._clock() + _FORWARD_AT_EXIT
        for subscription in self.subscriptions:
            subscription.watcher.forwarder.wait_until_idle(deadline - self._clock())
            if self._clock() < deadline:  # a silent Redis must not cost one timeout for each queue
                with self._turn_lock:
                    subscription.send_last_stats()

    # A turn

    def is_done(self) -> bool:
        return self.stopping and not any(each.consumer.held for each in self.subscriptions)

    def turn(self) -> float:
        """Visit each queue that needs it, and return the seconds until the next turn is due."""
        while self._events:
            self._events.popleft()()
        self._collect()
        order, now, ready = self._order, self._clock(), 0
        for subscription in order.queues:
            subscription.poll_if_paused(now)
            ready += subscription.state is State.READY
        for subscription in order.begin_turn(ready):
            if subscription.state is State.DISCONNECTED:
                continue
            now, want = self._clock(), 0
            if subscription.state is State.READY and order.sharing > 0 and not self.stopping:
                want = self._capacity.to_claim(subscription, self._holding, order.sharing, now)
            if want or subscription.needs_flush or now >= subscription.exchange_at:
                self._exchange(subscription, want)
            if want:
                order.note_served(subscription, has_more=subscription.state is State.READY)
        self._stop_if_quarantine_is_empty()
        return self._pause()

    def _exchange(self, subscription: Subscription, want: int) -> None:
        """Send one queue's settlements, and claim and dispatch up to `want` of its jobs."""
        asked_at = self._clock()
        self._table.note_fetcher(asked_at, self._unacknowledged)
        if reply := subscription.exchange(want):
            self._handle_reply(subscription, reply, asked_at)

    def _turn_or_log(self) -> float:
        try:
            return self.turn()
        except Exception as error:
            self._errors.report(error)
            time.sleep(0.1)
            return 0

    def _subscribe(self, queue: str) -> None:
        config = self._config
        context = AttemptContext(self._app, queue, config.consumer, self.coroutines.run_for_thread)
        context.worker = worker_name(config.supervisor_pid)
        watcher = self._make_watcher(context, self._post)
        from_quarantine = config.group_size is not None
        subscription = Subscription(
            context, self._client, watcher, self.threads, from_quarantine, self._clock
        )
        self._by_context[context] = subscription
        self._order.add(subscription)

    def _collect(self) -> None:
        """Settle the jobs that the pools have finished, and requeue those that shouldn't wait."""
        capacity, now = self._capacity, self._clock()
        for pool in self.pools:
            if not pool.outstanding:
                continue
            if pool.prefetch_is_stale(now) or (self.stopping and not pool.todo.empty()):
                pool.take_back()
            ran, unstarted = pool.collect(now)
            capacity.submitted -= len(unstarted)
            capacity.finished += len(ran)
            if self._has_batches:
                ran, unstarted = batches.unpack(ran), batches.unpack(unstarted)
            log_successes(ran)
            self._settle(ran + unstarted)
            if ran:
                self._retire_if_due(capacity.finished)
        if capacity.is_idle_beside_last_jobs() and not self.stopping:
            self._retire_if_due(capacity.finished + len(self._table.running()))

    def _settle(self, collected: list[Attempt]) -> None:
        """Settle the jobs that have run, and requeue those that haven't."""
        to_acknowledge, context = [], None
        for attempt in collected:
            if attempt.context is not context:
                self._by_context[context := attempt.context].request_flush()
            if attempt.revoked and attempt.is_lost:  # it was swept, so there is nothing to settle
                if attempt.start_entry:
                    self._table.starts.remove(attempt)
                if attempt.on_settled:
                    attempt.on_settled()
            elif attempt.outcome:
                to_acknowledge.append(attempt)
            else:
                requeue([attempt])
        self._unacknowledged += len(to_acknowledge)
        settle(to_acknowledge)

    def _handle_reply(
        self, subscription: Subscription, reply: Exchange[Attempt], asked_at: float
    ) -> None:
        if subscription.consumer.held:
            self._holding.add(subscription)
        else:
            self._holding.discard(subscription)
        for attempt in reply.settled:
            if attempt.phase is FINISHED:
                self._unacknowledged -= 1
                if attempt.start_entry:
                    self._table.starts.remove(attempt)
                if attempt.on_settled:
                    attempt.on_settled()
        for attempt in reply.lost:
            attempt.revoke(Revocation.LEASE_LOST)
            what = "was given to another worker: the lease ran out; or else Redis has lost its data"
            log_job(logging.WARNING, attempt, what)
        # One exchange carries a limited number of settlements, so some may be left.
        if len(reply.settled) > 1 and any(each.settlement for each in subscription.consumer.held):
            subscription.request_flush()
        if reply.claimed:
            # The exchange renewed the lease, so no sweep can take these jobs before `start_by`.
            self._dispatch(subscription, reply, start_by=asked_at + self._app.settings.lease / 2)

    def _dispatch(
        self, subscription: Subscription, reply: Exchange[Attempt], start_by: float
    ) -> None:
        """Give each newly claimed job to a pool, or else a settlement."""
        claimed_at = reply.now // 1000
        attempts = admission.decode_and_resolve(reply.claimed, subscription.context, claimed_at)
        submitted: list[list[Attempt]] = []
        try:
            suitable = self._select_from_quarantine(attempts)
            admitted = admission.admit(self._announce_starts(subscription, suitable), start_by)
            subscription.note_admitted(admitted)
            self._has_batches |= any(each.options.batch for each in admitted.limited)
            shares = zip(self.pools, (admitted.plain, admitted.asynchronous), strict=True)
            for pool, share in sorted(shares, key=lambda pair: len(pair[1])):  # the larger one last
                if share:
                    pool.submit(share, self._clock())
                    subscription.pool = pool
                    submitted.append(share)
        except Exception:
            in_pools = set(batches.unpack(chain.from_iterable(submitted)))
            requeue([each for each in attempts if not (each.settlement or each in in_pools)])
            raise
        finally:
            count = sum(map(len, submitted))
            self._capacity.submitted += count
            if count < len(reply.claimed):
                subscription.claim_again()
        if len(suitable) < len(attempts):
            subscription.stop_claiming()

    def _select_from_quarantine(self, attempts: list[Attempt]) -> list[Attempt]:
        """In a child for quarantined jobs, requeue those that need a smaller group than its own."""
        if (size := self._config.group_size) is None:
            return attempts
        requeue([each for each in attempts if not quarantine.may_run(each.history, size)])
        return [attempt for attempt in attempts if not attempt.settlement]

    def _announce_starts(
        self, subscription: Subscription, attempts: list[Attempt]
    ) -> list[Attempt]:
        """Make the extra exchange that some jobs need before they start. Return those that may."""
        cancellations = subscription.consumer.cancellations
        if not (notices := admission.start_notices(attempts, cancellations, racing=True)):
            return attempts
        asked_at, reply = self._clock(), subscription.exchange(0, notices)
        if reply and reply.in_sync:
            attempts = admission.apply_start_reply(attempts, reply)
        else:  # Redis didn't answer the questions, so any of the jobs may be cancelled or lost
            requeue(attempts)
            attempts = []
        if reply:
            self._handle_reply(subscription, reply, asked_at)
        return attempts

    def _stop_if_quarantine_is_empty(self) -> None:
        if self._config.group_size is None or any(pool.outstanding for pool in self.pools):
            return
        connected = (each for each in self.subscriptions if each.state is not State.DISCONNECTED)
        if not any(each.state is State.READY or each.needs_flush for each in connected):
            self.stopping = True

    def _pause(self) -> float:
        """Return the seconds until the next turn, unless an event or a job's end comes first."""
        now, pause = self._clock(), _IDLE_PAUSE
        self._table.note_fetcher(now, self._unacknowledged)
        if self.is_done():
            return 0
        for each in self.subscriptions:
            if each.state is not State.DISCONNECTED:
                if each.needs_flush or (each.state is State.READY and self._has_room(each.pool)):
                    return 0
                pause = min(pause, each.exchange_at - now)
        is_solo = self.threads.governor.solo
        for pool in self.pools:
            # An idle thread takes a single job at once, and wakes the fetcher when it is done.
            single = pool is self.threads and pool.outstanding == 1 and not is_solo
            if pool.finished or not (single or pool.todo.empty()):
                return _BUSY_PAUSE
        return pause

    def _has_room(self, pool: WorkerPool) -> bool:
        return not self.stopping and self._capacity.room(pool, self._holding) > 0
