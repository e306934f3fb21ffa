"""A circuit breaker, so that only the first send of an outage waits for Redis."""

from redis_tasks.broker import RedisBroker
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.utils.clock import NEVER
from redis_tasks.utils.log import ErrorThrottle
from redis_tasks.utils.service import Service

_PROBE_EVERY = 0.2


class Breaker:
    """Opens when a send fails. A background thread closes it once Redis answers."""

    def __init__(self, broker: RedisBroker) -> None:
        self._broker = broker
        self.failures: dict[str, BrokerUnavailable] = {}  # by queue; it is empty if all is well
        self._errors = ErrorThrottle("jobs stay in the outbox")
        self._has_waited = False
        self._probe = Service("waiting for Redis", self._tick)

    def failure_for(self, queue: str) -> BrokerUnavailable | None:
        """Return why sends to this queue should skip Redis. A cluster's shards fail one by one."""
        if self._broker.settings.url.is_cluster:
            return self.failures.get(queue)
        return next(iter(list(self.failures.values())), None)

    def trip(self, queue: str, error: BrokerUnavailable) -> None:
        self.failures[queue] = BrokerUnavailable(str(error))  # the original refers to its jobs
        self._probe.wake()

    def report(self, error: BrokerUnavailable) -> None:
        """Log that a job has been left in the outbox."""
        self._errors.report(error)

    def _tick(self) -> float:
        if self._broker.is_closed:
            self.failures.clear()
        for queue in list(self.failures):
            try:
                self._broker.register_queue(queue)
                del self.failures[queue]
            except BrokerUnavailable:
                self._has_waited = True
        if self.failures:
            return _PROBE_EVERY
        if self._has_waited:  # a full Redis answers every probe, and refuses the next send
            self._errors.clear()
        self._has_waited = False
        return NEVER
