"""The background work that both a supervisor and its children do."""

from redis_tasks.broker import RedisBroker
from redis_tasks.utils.clock import NEVER
from redis_tasks.utils.service import Service

_FOLLOW_EVERY = 1.0


def forwarder(broker: RedisBroker, queue: str) -> Service:
    """Return a service that delivers a queue's follow-ups to other queues whenever it is woken.

    It has a thread of its own because the server of another queue may be away.
    """

    def forward() -> float:
        broker.producer.forward(queue)
        return NEVER

    return Service(f"next steps of queue {queue}", forward, max_backoff=2.0)


def follow_failovers(broker: RedisBroker) -> None:
    """Keep asking Sentinel for the primary. A replaced one goes on serving, and tells no client."""

    def refresh() -> float:
        broker.topology.refresh()
        return _FOLLOW_EVERY

    if broker.settings.url.kind == "sentinel":
        Service("following failovers", refresh).start()
