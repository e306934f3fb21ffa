"""The only code that speaks to Redis. The scripts in lua/ make each change atomic."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager

from redis_tasks.broker import history, queues
from redis_tasks.broker.celery_store import CeleryStore
from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.pool import ClientPool
from redis_tasks.broker.connection.scripts import script
from redis_tasks.broker.connection.topology import Topology, topology_for
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.broker.job_store import RedisJobStore
from redis_tasks.broker.producer import Producer
from redis_tasks.broker.schedule_store import ScheduleStore
from redis_tasks.config.settings import Settings
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.protocol.keys import Keys, note_key, queue_keys
from redis_tasks.protocol.message import queue_of


class RedisBroker:
    """One process's access to one Redis, and the usual `Transport`. It connects on first use."""

    runs_jobs = False

    def __init__(self, settings: Settings, topology: Topology | None = None) -> None:
        self.settings = settings
        self.topology = topology or topology_for(settings.url)
        self._pool = ClientPool(self.topology, settings.send_timeout)
        self.producer = Producer(settings, self.topology, self._pool)
        self.send = self.producer.send
        self.celery = CeleryStore(self._pool, settings.prefix)
        self.schedules = ScheduleStore(self._pool, settings.prefix)
        self.is_closed = False
        self._stores: dict[str, RedisJobStore] = {}

    def expire_markers(self, jobs: Sequence[OutgoingJob]) -> None:
        self.producer.expire_markers(jobs)

    def cancel(self, job_id: str) -> bool:
        return self.inspector(queue_of(job_id)).cancel(job_id)

    def store(self, queue: str) -> RedisJobStore:
        if queue not in self._stores:  # threads that race here must end up with the same one
            self._stores.setdefault(queue, RedisJobStore(self._pool, self.keys(queue), self.client))
        return self._stores[queue]

    def watch(self, job_id: str, ended: Callable[[], object]) -> AbstractContextManager[None]:
        return self.store(queue_of(job_id)).watch(job_id, ended)

    def keys(self, queue: str) -> Keys:
        return queue_keys(self.settings.prefix, queue)

    def client(self) -> Client:
        """Return a new client outside the pool, for one of a worker's threads."""
        return Client(self.topology, self.settings.socket_timeout)

    def inspector(self, queue: str) -> QueueInspector:
        return QueueInspector(self._pool, self.keys(queue), queue)

    def register_queue(self, queue: str) -> None:
        self._pool.attempt(queues.register, self.settings.prefix, queue, self.settings.url.name)

    def known_names(self) -> set[str]:
        return self._pool.attempt(queues.known_names, self.settings.prefix)

    def known_queues(self) -> set[str]:
        return self._pool.attempt(queues.registered, self.settings.prefix)

    def queues_in_use(self, names: Collection[str]) -> list[str]:
        """Return those of the queues that have work or a worker. On a cluster, pass one."""
        by_keys = {self.keys(name): name for name in names}
        found = self._pool.attempt(queues.with_any_key, list(by_keys), [*queues.WORK, "leases"])
        return [by_keys[keys] for keys in found]

    def forget_unused_queues(self, spare: Collection[str]) -> None:
        self._pool.attempt(queues.forget_unused, self.settings.prefix, spare)

    def limit_history(self, served: Collection[str]) -> None:
        self._pool.attempt(history.limit, self.settings, served)

    def swap_note(self, name: str, text: bytes, only_if_new: bool) -> bytes | None:
        """Write a note that lasts for ten minutes, and return the one that was there."""
        key, once = note_key(self.settings.prefix, name), script("admin/once")
        before: bytes | None = self._pool.attempt(Client.run, once, [key], text, int(only_if_new))
        return before

    def close(self) -> None:
        """Close the pool's idle connections, and tell background work to end."""
        self.is_closed = True
        self._pool.close()
