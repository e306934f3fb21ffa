"""What a supervisor asks of a queue: renewing its children's leases, and looking at the rest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.json import decode, encode

from redis_tasks.broker import queues
from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.scripts import script
from redis_tasks.broker.errors import translates_errors
from redis_tasks.config.settings import Settings
from redis_tasks.protocol.keys import Keys
from redis_tasks.utils.clock import microseconds

_QUIET_AT_ONCE = 250


class Renewal(NamedTuple):
    expired: list[str]  # the consumers whose lease has run out
    quarantined: int  # how many jobs wait in quarantine
    outgoing: bool  # follow-ups are waiting to be forwarded to other queues


class Backlog(NamedTuple):
    waiting: int
    holding: dict[str, int]  # for each consumer that holds jobs, the end of its lease
    versions: dict[str, bytes]  # for each consumer, the version of its processing list


@translates_errors
def renew(
    client: Client, keys: Keys, settings: Settings, consumers: Mapping[str, bytes]
) -> Renewal:
    """Renew these consumers' leases, publish their descriptions, and do the queue's upkeep."""
    pairs = [part for pair in consumers.items() for part in pair]
    limits = microseconds(settings.lease), microseconds(settings.dead_ttl or 0)
    expired, quarantined, outgoing = client.run(script("renew"), keys, *limits, *pairs)
    return Renewal([name.decode() for name in expired], quarantined, bool(outgoing))


@translates_errors
def renew_quiet(
    client: Client, safe_until: Mapping[Keys, int], lease: float, consumers: Sequence[str]
) -> dict[Keys, int]:
    """Renew the consumers' leases on those of the queues that need nothing more.

    Return those queues, each with a time before which no lease on it runs out. Pass that again.
    """
    own = [f"{kind}:{name}" for name in consumers for kind in ("processing", "inbox")]
    busy = queues.with_any_key(client, list(safe_until), [*queues.WORK, "swept", *own])
    head, renewed = (microseconds(lease), encode(consumers)), dict[Keys, int]()
    idle = [keys for keys in safe_until if keys not in busy]
    for first in range(0, len(idle), _QUIET_AT_ONCE):
        some = idle[first : first + _QUIET_AT_ONCE]
        pairs = [part for keys in some for part in (keys.base, safe_until[keys])]
        reply = client.run(script("renew_quiet"), some[0], *head, *pairs)
        renewed |= {keys: until for keys, until in zip(some, reply, strict=True) if until}
    return renewed


@translates_errors
def backlog(client: Client, keys: Keys) -> Backlog:
    """Return what is left to do in the queue."""
    waiting, consumers = client.run(script("admin/backlog"), keys)
    holding = {name.decode(): deadline for name, deadline, held, _ in consumers if held}
    return Backlog(waiting, holding, {name.decode(): version for name, *_, version in consumers})


@translates_errors
def saved_progress(client: Client, keys: Keys, job_ids: Sequence[str]) -> list[str]:
    """Return a digest of each job's cursor and steps. It is empty if the job has saved nothing."""
    return [digest.decode() for digest in client.run(script("progress"), keys, *job_ids)]


@translates_errors
def cancelled_among(client: Client, keys: Keys, job_ids: Sequence[bytes]) -> set[bytes]:
    scores = client.call(keys.base, (b"ZMSCORE", keys("cancelled"), *job_ids))
    return {job_id for job_id, score in zip(job_ids, scores, strict=True) if score}


@translates_errors
def next_quarantined(client: Client, keys: Keys) -> bytes | None:
    """Return the first job in quarantine, and leave it there."""
    body: bytes | None = client.call(keys.base, (b"LINDEX", keys("suspect"), -1))
    return body


@translates_errors
def worker_of(client: Client, keys: Keys, consumer: str) -> str:
    """Return the host and pid of the consumer's worker, or "" if it never described itself."""
    described = decode(client.call(keys.base, (b"HGET", keys("workers"), consumer)) or b"{}")
    return f"{described['host']}:{described['pid']}" if "host" in described else ""
