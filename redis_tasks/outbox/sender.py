"""The sender's side of the outbox."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from redis_tasks.broker import RedisBroker
from redis_tasks.config.options import Options
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.outbox.breaker import Breaker
from redis_tasks.outbox.relay import RedisCall, forward
from redis_tasks.outbox.rows import Destination, to_rows
from redis_tasks.outbox.table import OutboxTable
from redis_tasks.protocol.commands import MAX_BATCH_BYTES, MAX_BATCH_JOBS, OutgoingJob
from redis_tasks.protocol.outbox import Row
from redis_tasks.protocol.transport import NO_MERGES, MergedIds
from redis_tasks.utils.chunks import chunked
from redis_tasks.utils.clock import now_us
from redis_tasks.utils.log import first_line, log

Offload = Callable[[Callable[[], Any]], Any]  # it makes a blocking call without blocking a loop
# This commits the rows in a transaction of their own. It returns False if the app has no outbox.
Fallback = Callable[[list[Row], Options], bool]


class Outbox:
    """Sends one process's jobs to Redis, and leaves them in the database when Redis is away."""

    def __init__(self, broker: RedisBroker, fallback: Fallback) -> None:
        self.broker, self._fallback = broker, fallback
        self._destination = Destination.of(broker.settings)
        self._breaker = Breaker(broker)

    def rows(self, jobs: Sequence[OutgoingJob], sent_at: int | None = None) -> list[Row]:
        return to_rows(jobs, self._destination, sent_at or now_us())

    def send(self, jobs: Sequence[OutgoingJob], options: Options) -> MergedIds:
        """Send jobs that wait for no transaction. If Redis can't take them, store them."""
        if options.on_commit is False:
            return self.broker.send(jobs)
        if self._breaker.failures and (failure := self._breaker.failure_for(jobs[0].queue)):
            try:
                self._store(jobs, options, failure)
                return NO_MERGES
            except BrokerUnavailable:  # Redis may be back, and the rows may have been committed
                return self.broker.send([job.rerouted(once=True) for job in jobs])
        try:
            return self.broker.send(jobs)
        except BrokerUnavailable as error:
            self._store(error.unsent, options, error)
            self._breaker.trip(error.unsent[0].queue, error)
            return NO_MERGES

    def forward(
        self,
        table: OutboxTable,
        sizes: Sequence[tuple[str, int]],
        offload: Offload = operator.call,
    ) -> bool:
        """Send the rows that a transaction has just committed, and return whether all have gone.

        `sizes` has each job's id and length. This never raises, because the commit stands.
        """
        try:
            for job_ids in chunked(sizes, MAX_BATCH_JOBS, MAX_BATCH_BYTES):
                forward(table, self.broker, job_ids, partial(self._call_redis, offload))
        except BrokerUnavailable as error:
            self._breaker.report(error)
        except Exception as error:
            reason = first_line(error)
            log.warning("committed jobs stay in the outbox for a worker to relay: %s", reason)
        else:
            return True
        return False

    def _call_redis(self, offload: Offload, method: RedisCall, jobs: Sequence[OutgoingJob]) -> None:
        """Call a method of the broker, unless the breaker is open."""
        if failure := self._breaker.failure_for(jobs[0].queue):
            raise BrokerUnavailable(*failure.args)
        try:
            offload(partial(method, jobs))
        except BrokerUnavailable as error:
            self._breaker.trip((error.unsent or jobs)[0].queue, error)
            raise

    def _store(
        self, jobs: Sequence[OutgoingJob], options: Options, failure: BrokerUnavailable
    ) -> None:
        try:
            is_stored = self._fallback(self.rows(jobs), options)
        except Exception as error:
            reason = f"The outbox failed too: {first_line(error)}"
            raise BrokerUnavailable(f"{failure} {reason}") from error
        if not is_stored:
            raise BrokerUnavailable(*failure.args) from failure.__cause__
        self._breaker.report(failure)
