"""The names of the keys in Redis. docs/format.md says what each one holds.

A queue's keys share the hash tag `{prefix:queue}`, and on a cluster a script touches one queue.
"""

from typing import NamedTuple

OUTGOING = ("outgoing", "outgoing:shared")
WAKE = b'{"wake":true}'  # wakes a blocked worker; lib/base.lua has it too


class Keys(NamedTuple):
    """A queue's keys. Scripts get `base` and `ready` as KEYS, and derive the rest from `base`.

    The key `base` never exists. While a slot moves, Redis Cluster refuses a command with a missing
    key, so a script never runs with half of a queue on each shard.
    """

    base: bytes
    ready: bytes

    def __call__(self, name: str) -> bytes:
        return self.base + name.encode()


def queue_keys(prefix: str, queue: str) -> Keys:
    base = f"{{{prefix}:{queue}}}:".encode()
    return Keys(base, base + b"ready")


def registry_keys(prefix: str) -> tuple[bytes, bytes]:
    """Return the keys that hold the queues' names, and the time when each was last used."""
    registry = f"{{{prefix}}}:queues".encode()
    return registry, registry + b":used"


def names_key(prefix: str) -> bytes:
    """Return the key that holds the names by which senders know this Redis."""
    return f"{{{prefix}}}:names".encode()


def schedules_key(prefix: str) -> bytes:
    return f"{{{prefix}}}:schedules".encode()


def celery_key(prefix: str, name: str) -> bytes:
    return f"{{{prefix}}}:celery:{name}".encode()


def note_key(prefix: str, name: str) -> bytes:
    """Return the key that holds the result of an operator's action."""
    return f"{{{prefix}}}:action:{name}".encode()
