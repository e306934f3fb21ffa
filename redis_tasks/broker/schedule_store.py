"""Keeps the schedules that are added or paused while workers run. They share one hash."""

from typing import Any, NamedTuple

from redis_tasks.broker.connection.pool import ClientPool, ProducerClient
from redis_tasks.broker.connection.scripts import script
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.keys import schedules_key
from redis_tasks.protocol.message import random_token

MAX_SCHEDULES = 100_000
_PAGE = 250


class Edits(NamedTuple):
    added: dict[str, bytes]  # by name
    paused: set[str]


class ScheduleStore:
    def __init__(self, pool: ClientPool, prefix: str) -> None:
        self._pool, self._key = pool, schedules_key(prefix)

    def version(self) -> bytes:
        """Return a value that changes with each edit."""
        return self._call("HGET", "version") or b""

    def load(self) -> Edits:
        edits, cursor = Edits({}, set()), None
        while cursor != b"0":
            cursor, flat = self._call("HSCAN", cursor or 0, "COUNT", _PAGE)
            for field, value in zip(flat[::2], flat[1::2], strict=True):
                kind, _, name = field.decode().partition(":")
                if kind == "added":
                    edits.added[name] = value
                elif kind == "paused":
                    edits.paused.add(name)
        return edits

    def get(self, name: str) -> tuple[bytes | None, bool]:
        """Return the schedule that was added under this name, and whether the name is paused."""
        added, paused = self._call("HMGET", f"added:{name}", f"paused:{name}")
        return added, bool(paused)

    def add(self, name: str, encoded: bytes) -> None:
        self._edit(f"added:{name}", encoded)

    def remove(self, name: str) -> None:
        self._edit(f"added:{name}", "", f"paused:{name}", "")

    def set_paused(self, name: str, paused: bool) -> None:
        self._edit(f"paused:{name}", "1" * paused)

    def _edit(self, *changes: str | bytes) -> None:
        args = MAX_SCHEDULES, random_token(), *changes
        edit = script("admin/edit_schedules")
        if not self._pool.attempt(ProducerClient.run, edit, [self._key], *args):
            raise ConfigurationError(f"at most {MAX_SCHEDULES:,} schedules can be added or paused")

    def _call(self, command: str, *args: Any) -> Any:
        return self._pool.attempt(ProducerClient.call, self._key, (command, self._key, *args))
