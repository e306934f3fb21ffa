"""Keeps the registry of queues that have been used, where workers and `admin` find them."""

from collections.abc import Collection, Sequence
from functools import cache

from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.scripts import script
from redis_tasks.broker.errors import translates_errors
from redis_tasks.protocol.keys import OUTGOING, Keys, names_key, queue_keys, registry_keys
from redis_tasks.utils import validators
from redis_tasks.utils.log import log

DISCOVER_EVERY = 2.5  # seconds between a worker's readings of the registry
FORGET_AFTER = 7 * 86400
# A queue that has none of these keys has nothing for a worker, unless a consumer holds a job.
WORK = ("ready", "priorities", "parked", "suspect", *OUTGOING)
_MAX_KEYS = 5000  # in one command, which then holds Redis up for about a millisecond
_SPLIT = 8  # a group of queues is split into this many


def registered(client: Client, prefix: str) -> set[str]:
    """Return the names of the registered queues, skipping any that are invalid."""
    registry = registry_keys(prefix)[0]
    members = client.call(registry, (b"SMEMBERS", registry))
    names = (name.decode(errors="replace") for name in members)
    return set(filter(_is_valid, names))


def register(client: Client, prefix: str, queue: str, redis_name: str) -> None:
    client.run(script("register"), (*registry_keys(prefix), names_key(prefix)), queue, redis_name)


def known_names(client: Client, prefix: str) -> set[str]:
    """Return the names under which senders have lately reached this Redis."""
    key = names_key(prefix)
    return {name.decode(errors="replace") for name in client.call(key, (b"ZRANGE", key, 0, -1))}


def _is_empty(client: Client, keys: Keys) -> bool:
    """Return whether the queue has no jobs of any kind, and isn't paused."""
    return bool(client.run(script("is_empty"), keys))


@translates_errors
def with_any_key(client: Client, queues: Sequence[Keys], names: Collection[str]) -> set[Keys]:
    """Return the queues that have any of these keys, or for which Redis answers with an error.

    One command covers many queues, and only a group that has such a key is split and asked again.
    So on a cluster, pass one queue.
    """
    found, endings = set[Keys](), [name.encode() for name in names]
    size = max(_MAX_KEYS // len(names), 1)
    groups = [queues[first : first + size] for first in range(0, len(queues), size)]
    while groups:
        asked = ([keys.base + ending for keys in group for ending in endings] for group in groups)
        counts = client.call_many([(keys[0], (b"EXISTS", *keys)) for keys in asked])
        hits = [group for group, count in zip(groups, counts, strict=True) if count]
        found.update(group[0] for group in hits if len(group) == 1)
        groups = [it[n::_SPLIT] for it in hits if len(it) > 1 for n in range(min(_SPLIT, len(it)))]
    return found


def forget_unused(client: Client, prefix: str, spare: Collection[str]) -> None:
    """Unregister the empty queues that nobody has sent to for a week, except those in `spare`.

    A sender registers a queue at least once a minute, so its next send restores the queue.
    """
    unused = map(bytes.decode, client.run(script("unused"), registry_keys(prefix), FORGET_AFTER))
    empty = [q for q in unused if q not in spare and _is_empty(client, queue_keys(prefix, q))]
    if empty:
        client.run(script("unused"), registry_keys(prefix), FORGET_AFTER, *empty)


def _is_valid(name: str) -> bool:
    try:
        if validators.key_part(name) == name:
            return True
    except ValueError:
        pass
    _warn_once(name[:100])
    return False


@cache
def _warn_once(name: str) -> None:
    log.warning(
        "ignoring %r in the list of queues: a name is up to 64 letters, digits or _ . : / @ + -",
        name,
    )
