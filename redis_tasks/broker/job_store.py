"""Reads and writes what Redis keeps about each job: status, result, cursor, steps and inputs."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

from redis.exceptions import RedisError

from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.pool import ClientPool, ProducerClient
from redis_tasks.broker.connection.scripts import script
from redis_tasks.protocol.commands import Tick
from redis_tasks.protocol.keys import Keys
from redis_tasks.protocol.transport import JobRecord

_PAGE = 500
_BLOCK_MS = 300  # this must be less than the shortest socket timeout


class RedisJobStore:
    """The `JobStore` of one queue in Redis."""

    def __init__(self, pool: ClientPool, keys: Keys, client: Callable[[], Client]) -> None:
        self._pool, self._keys, self._new_client = pool, keys, client
        self._lock = threading.Lock()
        self._watchers: dict[str, set[Callable[[], object]]] = {}
        self._listener: threading.Thread | None = None

    def get_status(self, job_id: str, watched: bool = False) -> JobRecord | None:
        args = job_id, int(watched)
        if reply := self._pool.attempt(ProducerClient.run, script("status"), self._keys, *args):
            return JobRecord(reply[0].decode(), reply[1].decode(), *reply[2:])
        return None

    def save(self, consumer: str, claimed_at: int, name: str, field: str, value: bytes) -> bool:
        args = consumer, claimed_at, name, field, value
        return bool(self._pool.attempt(ProducerClient.run, script("save"), self._keys, *args))

    def load(self, name: str, field: str) -> bytes | None:
        value: bytes | None = self._call("HGET", self._keys(name), field)
        return value

    def fields(self, name: str) -> dict[str, bytes]:
        flat = self._call("HGETALL", self._keys(name))
        return dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))

    def inputs(self, job_id: str, count: int) -> Iterator[bytes | None]:
        for first in range(1, count + 1, _PAGE):
            positions = range(first, min(first + _PAGE, count + 1))
            for found in self._call("HMGET", self._keys(f"inputs:{job_id}"), *positions):
                shared = found and found.startswith(b"@")  # see lib/inputs.lua
                yield self.load(f"result:{found[1:].decode()}", "value") if shared else found

    def receive(self, job_id: str, name: str) -> bytes | None:
        run = ProducerClient.run
        note: bytes | None = self._pool.attempt(run, script("receive"), self._keys, job_id, name)
        return note

    def tick(self, ttl_ms: int, ticks: Iterable[Tick]) -> list[int]:
        """Return Redis's time and then each schedule's last tick, after firing those that ask."""
        args = ttl_ms, *chain.from_iterable(ticks)
        return list(self._pool.attempt(ProducerClient.run, script("tick"), self._keys, *args))

    def forget_tick(self, name: str) -> None:
        self._call("DEL", self._keys(f"tick:{name}"))

    def forget_last_run(self, schedule: str) -> None:
        self._call("DEL", self._keys(f"ran:{schedule}"))

    @contextmanager
    def watch(self, job_id: str, ended: Callable[[], object]) -> Iterator[None]:
        """Call `ended` when the job may have ended. All callers share one blocked connection."""
        try:
            with self._lock:
                self._watchers.setdefault(job_id, set()).add(ended)
                if not (self._listener and self._listener.is_alive()):
                    self._listener = threading.Thread(
                        target=self._listen, name="results", daemon=True
                    )
                    self._listener.start()
            yield
        finally:
            with self._lock:
                if others := self._watchers.pop(job_id, set()) - {ended}:
                    self._watchers[job_id] = others

    def _listen(self) -> None:
        """Read the `ended` stream and call the watchers, until no watcher is left."""
        client, stream, position = self._new_client(), self._keys("ended"), b"0"
        while True:
            started, ids = time.monotonic(), []
            try:
                command = (b"XREAD", b"BLOCK", _BLOCK_MS, b"STREAMS", stream, position)
                for position, (_, job_id) in (client.call(stream, command) or [(b"", [])])[0][1]:  # noqa: B007
                    ids.append(job_id.decode(errors="replace"))
            except RedisError:
                position = b"0"
            with self._lock:
                for job_id in ids:
                    for ended in self._watchers.get(job_id, ()):
                        with suppress(RuntimeError):  # the caller's event loop has been closed
                            ended()
                if not (self._watchers or ids):
                    self._listener = None
                    return client.close()
            if not ids:
                time.sleep(max(0.0, started + 0.1 - time.monotonic()))

    def _call(self, *command: Any) -> Any:
        return self._pool.attempt(ProducerClient.call, self._keys.base, command)
