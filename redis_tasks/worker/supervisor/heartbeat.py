"""The supervisor's service for one queue: it renews leases, and recovers orphaned jobs."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

from redis_tasks.app.application import App
from redis_tasks.broker import leases
from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.errors import CommandRefused
from redis_tasks.broker.job_sets import read_job
from redis_tasks.execution import quarantine
from redis_tasks.execution.attempt import Attempt, AttemptContext
from redis_tasks.execution.history import consumer_for
from redis_tasks.protocol.message import NO_HISTORY, encode
from redis_tasks.utils.service import Service
from redis_tasks.worker.common.services import forwarder
from redis_tasks.worker.supervisor.children import ChildExit
from redis_tasks.worker.supervisor.recovery import settle_orphans

_QUIET_UPKEEP_EVERY = 300.0


class Heartbeat:
    """Keeps one queue's leases alive, and sweeps the consumers that have died.

    `describe_children` returns each consumer's description, and `changed` wakes the supervisor.
    """

    def __init__(
        self,
        app: App,
        client: Client,
        queue: str,
        describe_children: Callable[[], dict[str, bytes]],
        changed: Callable[[], None],
    ) -> None:
        self._app, self._settings, self.client, self._queue = app, app.settings, client, queue
        self.keys = app.broker.keys(queue)
        self._describe_children, self._changed = describe_children, changed
        self._forwarder = forwarder(app.broker, queue)
        max_backoff = self._settings.renewal_interval / 2
        self.service = Service(f"leases of queue {queue}", self._tick, max_backoff=max_backoff)
        # The supervisor's main thread writes these:
        self.exits: deque[ChildExit] = deque()  # each stays until the child's jobs are safe
        self.stalled: list[bytes] = []  # jobs whose process can't ask whether they are cancelled
        self.is_quiet = False  # `QuietQueues` sets this while it renews the leases
        # The service's thread writes these:
        self.cancelled: set[bytes] = set()  # those of `stalled` that are
        self.quarantined = 0  # how many jobs wait in quarantine
        self.group_size = quarantine.ALONE  # the group size of the first of them

    @property
    def failing(self) -> bool:
        return self.service.errors.count > 0

    def _tick(self) -> float:
        started = time.monotonic()
        try:
            while self.exits:
                self._sweep(self.exits[0].consumer, self.exits[0])
                self.exits.popleft()
                self._changed()
        except CommandRefused:
            self._renew()  # a list that can't be swept must not cost live children their leases
            raise
        self._renew()
        if self.is_quiet:
            self.client.close()
            return _QUIET_UPKEEP_EVERY
        return started + self._settings.renewal_interval - time.monotonic()

    def _renew(self) -> None:
        client, keys, stalled = self.client, self.keys, self.stalled
        renewal = leases.renew(client, keys, self._settings, self._describe_children())
        if renewal.quarantined and (body := leases.next_quarantined(client, keys)):
            self.group_size = quarantine.size_in_quarantine(read_job(body).history or NO_HISTORY)
        self.quarantined = renewal.quarantined
        self.cancelled = leases.cancelled_among(client, keys, stalled) if stalled else set()
        if self.quarantined or self.cancelled:
            self._changed()
        if renewal.outgoing:
            self._forwarder.wake()
        for consumer in renewal.expired:
            if self._sweep(consumer, None):
                self.service.wake()  # some of those jobs may be in quarantine now

    def _sweep(self, name: str, child_exit: ChildExit | None) -> list[Attempt]:
        """Take back the jobs of one of our children, or of any process whose lease has run out."""
        context = AttemptContext(self._app, self._queue, name)
        context.stopping = True
        if not child_exit:
            context.worker = leases.worker_of(self.client, self.keys, name)
        read_progress = partial(leases.saved_progress, self.client, self.keys)
        settle = partial(settle_orphans, context, child_exit, read_progress)
        consumer = consumer_for(context, self.client, self._settings.lease)
        return consumer.sweep(settle, child_exit is not None, _ending(child_exit))


def _ending(child_exit: ChildExit | None) -> bytes:
    """Return how a process ended, for the list of departed workers. A mere restart isn't listed."""
    if not child_exit:
        return encode({"fate": "lost", "cause": "went silent"})
    if child_exit.with_worker and child_exit.planned:
        return encode({"fate": "stopped", "cause": "", "seen": time.time()})
    if child_exit.planned and not child_exit.running:
        return b""
    cause = "was killed, since a job was stuck" if child_exit.planned else child_exit.crash.cause
    return encode({"fate": "crashed", "cause": cause, "seen": time.time()})
