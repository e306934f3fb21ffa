"""The list of the queues that have been used, by which workers and `admin` find them."""

import logging
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from redis_tasks.broker.connection.client import Link
from redis_tasks.broker.connection.scripts import script
from redis_tasks.protocol.keys import Keys, queue_keys, registry_keys
from redis_tasks.utils import validators

log = logging.getLogger("redis_tasks")

FORGET_AFTER = 7 * 86400


class Contents(NamedTuple):
    has_work: bool  # it holds jobs or messages that need a worker
    has_more: bool  # it holds dead jobs, or is paused


def known(link: Link, prefix: str) -> set[str]:
    registry = registry_keys(prefix)[0]
    names = (name.decode(errors="replace") for name in link.call(registry, (b"SMEMBERS", registry)))
    return set(filter(_is_valid, names))


def register(link: Link, prefix: str, queue: str) -> None:
    link.run(script("register"), registry_keys(prefix), queue)


def contents(link: Link, keys: Keys) -> Contents:
    return Contents(*map(bool, link.run(script("contents"), keys)))


def forget_unused(link: Link, prefix: str, spare: Collection[str]) -> None:
    """Take the empty queues that nobody has sent to for a week off the list.

    A sender registers a queue at least once a minute, so its next send lists the queue again.
    """
    unused = map(bytes.decode, link.run(script("unused"), registry_keys(prefix), FORGET_AFTER))
    empty = [q for q in unused if q not in spare and not any(contents(link, queue_keys(prefix, q)))]
    if empty:
        link.run(script("unused"), registry_keys(prefix), FORGET_AFTER, *empty)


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
