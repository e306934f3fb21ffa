"""The only code that speaks to Redis. `keys` describes what is stored; lua/ changes it."""

from redis_tasks.broker import queues
from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.pool import ClientPool
from redis_tasks.broker.connection.topology import Topology, topology_for
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.broker.job_store import RedisJobStore
from redis_tasks.broker.producer import Producer
from redis_tasks.config.settings import Settings
from redis_tasks.protocol.keys import Keys, queue_keys


class RedisBroker:
    """One process's way to one Redis. It connects on first use."""

    def __init__(self, settings: Settings, topology: Topology | None = None) -> None:
        self.settings = settings
        self.topology = topology or topology_for(settings.url)
        self.pool = ClientPool(self.topology, settings.send_timeout)
        self.producer = Producer(settings, self.topology, self.pool)
        self._records: dict[str, RedisJobStore] = {}

    def keys(self, queue: str) -> Keys:
        return queue_keys(self.settings.prefix, queue)

    def client(self) -> Client:
        """A link of its own for one of a worker's threads."""
        return Client(self.topology, self.settings.socket_timeout)

    def inspector(self, queue: str) -> QueueInspector:
        return QueueInspector(self.pool, self.keys(queue), queue)

    def records(self, queue: str) -> RedisJobStore:
        if queue not in self._records:
            self._records.setdefault(queue, RedisJobStore(self.pool, self.keys(queue), self.client))
        return self._records[queue]

    def register_queue(self, queue: str) -> None:
        self.pool.attempt(queues.register, self.settings.prefix, queue)

    def known_queues(self) -> set[str]:
        return self.pool.attempt(queues.known, self.settings.prefix)
