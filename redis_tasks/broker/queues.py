"""Keeps the registry of queues that have been used, where workers and `admin` find them."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.scripts import script
from redis_tasks.protocol.keys import Keys, names_key, queue_keys, registry_keys
from redis_tasks.utils import validators
from redis_tasks.utils.log import log

FORGET_AFTER = 7 * 86400


class Contents(NamedTuple):
    """What a queue holds, which decides whether it can be forgotten."""

    has_work: bool  # the queue holds jobs or follow-ups that need a worker
    has_dead_or_paused: bool  # the queue holds dead jobs, or is paused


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


def contents(client: Client, keys: Keys) -> Contents:
    return Contents(*map(bool, client.run(script("contents"), keys)))


def forget_unused(client: Client, prefix: str, spare: Collection[str]) -> None:
    """Unregister the empty queues that nobody has sent to for a week, except those in `spare`.

    A sender registers a queue at least once a minute, so its next send restores the queue.
    """
    unused = map(bytes.decode, client.run(script("unused"), registry_keys(prefix), FORGET_AFTER))
    empty = [
        q for q in unused if q not in spare and not any(contents(client, queue_keys(prefix, q)))
    ]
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
