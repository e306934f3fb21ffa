"""What an adopted Celery app keeps in Redis besides its jobs. Every key expires."""

from collections.abc import Mapping, Sequence
from typing import Any

from redis_tasks.broker.connection.pool import ClientPool, ProducerClient
from redis_tasks.broker.connection.scripts import script
from redis_tasks.protocol.keys import celery_key

_REVOKED_FOR = 400 * 86400  # a job may wait this long for its `eta`
_MAX_REVOKED = 1_000_000
_WORKER_TTL = 3600


class CeleryStore:
    def __init__(self, pool: ClientPool, prefix: str) -> None:
        self._pool, self._prefix = pool, prefix

    def revoke(self, names: Sequence[str]) -> None:
        """Record the time at which these ids or stamps are revoked."""
        for start in range(0, len(names), 500):
            self._run("revoke", "revoked", _REVOKED_FOR, _MAX_REVOKED, *names[start : start + 500])

    def revoked_at(self, names: Sequence[str]) -> list[float]:
        """Return when each was revoked, or 0. The name "" gives the latest revocation of all."""
        return [float(score or 0) for score in self._call("ZMSCORE", "revoked", *names)]

    def revoked(self, count: int) -> list[str]:
        """Return the names that were revoked last."""
        return [name.decode() for name in self._call("ZREVRANGE", "revoked", 0, count) if name]

    def take_turn(
        self, worker: str, task: str, interval: float, patience: float
    ) -> tuple[bool, float]:
        """Return whether a worker may start a rate-limited job, and how long to wait (turn.lua)."""
        args = round(interval * 1e6), round(patience * 1e6)
        may_start, wait = self._run("turn", f"rate:{worker}:{task}", *args)
        return bool(may_start), wait / 1e6

    def describe_worker(self, worker: str, fields: Mapping[str, Any], add: bool = False) -> None:
        """Set fields of a worker's hash, or add to them."""
        pairs = [part for pair in fields.items() for part in pair]
        self._run("describe", f"worker:{worker}", _WORKER_TTL, "HINCRBY" if add else "HSET", *pairs)

    def worker(self, worker: str) -> dict[str, bytes]:
        flat = self._call("HGETALL", f"worker:{worker}")
        return dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))

    def forget_worker(self, worker: str) -> None:
        self._call("DEL", f"worker:{worker}")

    def _run(self, name: str, key: str, *args: Any) -> Any:
        keys = [celery_key(self._prefix, key)]
        return self._pool.attempt(ProducerClient.run, script(f"celery/{name}"), keys, *args)

    def _call(self, command: str, key: str, *args: Any) -> Any:
        full_key = celery_key(self._prefix, key)
        return self._pool.attempt(ProducerClient.call, full_key, (command, full_key, *args))
