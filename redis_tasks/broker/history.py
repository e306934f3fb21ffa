"""Keeps the history of ended jobs within its limits. lib/history.lua writes it."""

from collections.abc import Collection, Sequence

from redis_tasks.broker import queues
from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.scripts import script
from redis_tasks.broker.server_check import server_info
from redis_tasks.config.settings import Settings
from redis_tasks.protocol.history import MAX_BYTES, Ending, write_entries
from redis_tasks.protocol.keys import Keys, queue_keys

_SHARE_OF_MAXMEMORY = 0.1
_NEARLY_FULL = 0.9


def to_arguments(
    keep_for: float | None,
    worker: str,
    bodies: list[bytes],
    microseconds: list[int],
    endings: dict[int, Ending],
) -> Sequence[int | bytes]:
    """Return the arguments with which lib/history.lua records these jobs."""
    entries = write_entries(worker, bodies, microseconds, endings) if keep_for and bodies else ()
    return [_milliseconds(keep_for), len(entries), *entries]


def limit(client: Client, settings: Settings, served: Collection[str]) -> None:
    """Divide each server's allowance among its queues, and drop what is too much or too old."""
    left = _all_keys(client, settings.prefix, served)
    while left:
        together = [left.pop(base) for base in client.neighbours(next(iter(left)), list(left))]
        info = server_info(client, together[0].base)
        maxmemory, used = int(info.get("maxmemory", 0)), int(info.get("used_memory", 0))
        each = max(int(maxmemory * _SHARE_OF_MAXMEMORY / len(together)), 1)
        limits = min(each, MAX_BYTES) if maxmemory else MAX_BYTES, _milliseconds(settings.history)
        _run_on_all(client, "limit_history", together, *limits)
        if used > maxmemory * _NEARLY_FULL > 0:  # other programs' writes need the room too
            _run_on_all(client, "shed_history", together)


def shed(client: Client, prefix: str, queue: str) -> bool:
    """Drop the older half of the history on this queue's server. Return False if it has none."""
    by_base = _all_keys(client, prefix, [queue])
    together = client.neighbours(queue_keys(prefix, queue).base, by_base)
    return 1 in _run_on_all(client, "shed_history", [by_base[base] for base in together])


def _all_keys(client: Client, prefix: str, more: Collection[str]) -> dict[bytes, Keys]:
    found = (queue_keys(prefix, queue) for queue in {*more, *queues.registered(client, prefix)})
    return {keys.base: keys for keys in found}


def _run_on_all(client: Client, name: str, together: list[Keys], *args: int) -> list[object]:
    """Run a script on queues of one server. A queue with a fault holds up no other."""
    source, sha = script(name)
    first, *others = together
    requests = [(keys.base, (b"EVALSHA", sha, 2, *keys, *args)) for keys in others]
    return client.call_many([(first.base, (b"EVAL", source, 2, *first, *args)), *requests])


def _milliseconds(keep_for: float | None) -> int:
    return max(round(keep_for * 1000), 1) if keep_for else 0
