"""One queue as the fetcher sees it: its consumer, its state, and when it needs an exchange."""

from collections.abc import Callable
from enum import Enum, auto

from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.consumer import Exchange
from redis_tasks.execution.admission import Admitted, revoke_cancelled
from redis_tasks.execution.attempt import Attempt, AttemptContext
from redis_tasks.execution.history import consumer_for
from redis_tasks.protocol.commands import Permit, Piggyback, Source
from redis_tasks.utils.clock import NEVER
from redis_tasks.utils.log import ErrorThrottle
from redis_tasks.worker.child.pool import WorkerPool
from redis_tasks.worker.child.stats import StatsBuffer
from redis_tasks.worker.child.watcher import Watcher

_PAUSED_POLL = 1.0
_CANCEL_POLL = 0.25  # while the process holds jobs, it asks this often whether any is cancelled
_SURELY_STARTED = 0.05  # after this long in its slot, a job's own code has begun
_LIMITED_TURN = 0.25  # after this long with only limited jobs, the others go first for as long


class State(Enum):
    READY = auto()  # the queue may have a job, so the fetcher claims when it has room
    WAITING = auto()  # the queue was empty, and the watcher will report the next job
    PAUSED = auto()  # an operator has paused the queue, so the fetcher polls it
    DISCONNECTED = auto()  # an exchange failed, and the watcher will report when Redis answers


class Subscription:
    """Only the fetcher calls these methods, and only they change `state`."""

    def __init__(
        self,
        context: AttemptContext,
        client: Client,
        watcher: Watcher,
        pool: WorkerPool,
        from_quarantine: bool,
        clock: Callable[[], float],
    ) -> None:
        broker = context.app.broker
        self.context, self.queue, self.watcher = context, context.queue, watcher
        self.consumer = consumer_for(context, client, broker.settings.lease)
        self.state = State.READY
        self.needs_flush = False  # Redis must be told something now, even with no room to claim
        self.exchange_at = NEVER  # when an exchange is needed in any case
        self.pool = pool  # the pool that took its last job, and so will probably take the next
        self.stats = StatsBuffer()
        self._topology, self._from_quarantine, self._clock = broker.topology, from_quarantine, clock
        self._errors = ErrorThrottle(f"queue {self.queue}")
        self._wait_requested = False
        self._clock_offset = 0.0  # Redis's clock minus ours
        self._check_cancelled_at = NEVER
        self._rate_limited: list[Attempt] = []  # Redis hasn't heard yet that these have started
        self._only_limited_since, self._unlimited_first_until = NEVER, 0.0

    @property
    def failing(self) -> bool:
        """Whether claims are failing. A full pool makes no claims, so old errors don't count."""
        recent_errors = self._errors.count > 0 and self.pool.free > 0
        return self.state is State.DISCONNECTED or recent_errors

    def exchange(self, want: int, notices: Piggyback | None = None) -> Exchange[Attempt] | None:
        """Settle jobs and claim up to `want`. If that fails, disconnect and return None."""
        self.needs_flush = False
        epoch = self._topology.epoch
        try:
            reply = self.consumer.exchange(want, self._source(), notices or self._piggyback())
        except Exception as error:
            self.state = State.DISCONNECTED
            self._errors.report(error)
            self.watcher.wait_for_redis(self._errors, self._on_reconnected)
            return None
        now = self._clock()
        self._clock_offset = reply.now / 1e6 - now
        if reply.settled:
            self.stats.add(reply.settled, now)
        if not reply.in_sync:
            self.claim_again()
            return reply
        if reply.outgoing:
            self.watcher.forwarder.wake()
        self._track_cancellations(reply, now)
        self._plan_next_exchange(reply, now)
        if want:
            self._errors.clear()
            self._after_claim(reply, epoch)
        elif self.state is not State.READY and reply.paused != (self.state is State.PAUSED):
            self.state = State.PAUSED if reply.paused else State.READY
        return reply

    def request_flush(self) -> None:
        self.needs_flush = True

    def claim_again(self) -> None:
        """Flush, and look for jobs again. This is for when claimed jobs were settled at once."""
        self.needs_flush = True
        if self.state is not State.DISCONNECTED:
            self.state = State.READY

    def stop_claiming(self) -> None:
        """Treat the queue as empty, because its next quarantined job isn't for this process."""
        if self.state is State.READY:
            self.state = State.WAITING

    def poll_if_paused(self, now: float) -> None:
        if self.state is State.PAUSED and now >= self.exchange_at:
            self.state = State.READY

    def note_admitted(self, admitted: Admitted) -> None:
        """Keep track of the limited jobs among those that are about to start."""
        if not admitted.limited:
            self._only_limited_since = NEVER
            return
        only_limited = len(admitted.limited) >= len(admitted.plain) + len(admitted.asynchronous)
        since = min(self._only_limited_since, self._clock())
        self._only_limited_since = since if only_limited else NEVER
        self._rate_limited += [
            attempt
            for attempt in admitted.limited
            if (limiter := attempt.control.limiter) and limiter.has_rate
        ]

    def send_last_stats(self) -> None:
        if self.stats.due != NEVER and self.state is not State.DISCONNECTED:
            self.stats.due = 0.0
            self.exchange(0)

    def _after_claim(self, reply: Exchange[Attempt], epoch: int) -> None:
        if reply.more:
            self.state = State.READY
        elif reply.paused:
            self.state = State.PAUSED
        else:
            self.state = State.WAITING
            if not (self._wait_requested or self._from_quarantine):
                self._wait_requested = True
                self.watcher.wait_for_job(epoch, self._on_wait_ended)

    def _on_wait_ended(self) -> None:
        self._wait_requested = False
        self.claim_again()  # the flush empties the inbox, even if there is no room for its job

    def _on_reconnected(self) -> None:
        self.state, self.needs_flush = State.READY, True

    def _source(self) -> Source:
        """Return which jobs to claim. Those that waited for a permit go first, but not for ever."""
        if self._from_quarantine:
            return Source.QUARANTINE
        now = self._clock()
        if now > self._only_limited_since + _LIMITED_TURN:
            self._only_limited_since, self._unlimited_first_until = NEVER, now + _LIMITED_TURN
        return Source.UNLIMITED_FIRST if now < self._unlimited_first_until else Source.READY

    def _piggyback(self) -> Piggyback | None:
        now = self._clock()
        if now < self._check_cancelled_at and now < self.stats.due and not self._rate_limited:
            return None
        piggyback = Piggyback()
        if now >= self.stats.due:
            piggyback.stats = self.stats.take(int((now + self._clock_offset) * 1000))
        if now >= self._check_cancelled_at:
            self._check_cancelled_at = now + _CANCEL_POLL
            piggyback.check = self._unsettled_ids()
        # A settlement reports a job's start too, and a lost job's permit may be another's now.
        unreported = [a for a in self._rate_limited if not (a.settlement or a.is_lost)]
        self._rate_limited = []
        for attempt in unreported:
            started = attempt.may_have_started and now > attempt.started_at + _SURELY_STARTED
            if started and (limiter := attempt.control.limiter):
                piggyback.started.append(Permit(attempt.job.id, limiter))
            else:
                self._rate_limited.append(attempt)
        return piggyback

    def _track_cancellations(self, reply: Exchange[Attempt], now: float) -> None:
        """Revoke the jobs that are cancelled, and ask at once if any other job may be."""
        revoke_cancelled(self.consumer.held, reply)
        cancellations = self.consumer.cancellations
        if not (cancellations.any and cancellations.may_include(self._unsettled_ids())):
            self._check_cancelled_at = NEVER
        elif self._check_cancelled_at == NEVER:
            self._check_cancelled_at, self.needs_flush = now, True

    def _plan_next_exchange(self, reply: Exchange[Attempt], now: float) -> None:
        pause = _PAUSED_POLL if reply.paused else NEVER
        if self.consumer.held:
            pause = _SURELY_STARTED if self._rate_limited else _CANCEL_POLL
        if reply.next_due is not None:
            pause = min(pause, max(reply.next_due, 0.005))
        self.exchange_at = min(now + pause, self.stats.due)

    def _unsettled_ids(self) -> list[str]:
        return [attempt.job.id for attempt in self.consumer.held if not attempt.settlement]
