"""The supervisor's calls: keeping its children's leases, and asking what is left to do."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from redis.exceptions import ResponseError

from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.scripts import script
from redis_tasks.config.settings import Settings
from redis_tasks.protocol.commands import microseconds
from redis_tasks.protocol.keys import Keys


class Renewal(NamedTuple):
    expired: list[str]
    suspects: int
    outgoing: bool


class Backlog(NamedTuple):
    waiting: int
    holding: dict[str, int]  # consumers with jobs -> their lease's deadline
    versions: dict[str, bytes]


def renew(
    client: Client, keys: Keys, settings: Settings, consumers: Mapping[str, bytes]
) -> Renewal:
    """Renew these consumers' leases, publish their descriptions, and do the queue's upkeep."""
    pairs = [part for pair in consumers.items() for part in pair]
    limits = microseconds(settings.lease), microseconds(settings.dead_ttl or 0)
    expired, suspects, outgoing = client.run(script("renew"), keys, *limits, *pairs)
    return Renewal([name.decode() for name in expired], suspects, bool(outgoing))


def backlog(client: Client, keys: Keys) -> Backlog:
    waiting, consumers = client.run(script("admin/backlog"), keys)
    holding = {name.decode(): deadline for name, deadline, held, _ in consumers if held}
    return Backlog(waiting, holding, {name.decode(): version for name, *_, version in consumers})


def saved_progress(client: Client, keys: Keys, job_ids: Sequence[str]) -> list[str]:
    """For each job, a digest of its cursor and steps. It is empty if the job has saved nothing."""
    return [digest.decode() for digest in client.run(script("progress"), keys, *job_ids)]


def cancelled_among(client: Client, keys: Keys, job_ids: Sequence[bytes]) -> set[bytes]:
    cancellations = client.call(keys.base, (b"ZMSCORE", keys("cancelled"), *job_ids))
    return {job_id for job_id, mark in zip(job_ids, cancellations, strict=True) if mark}


def next_suspect(client: Client, keys: Keys) -> bytes | None:
    body: bytes | None = client.call(keys.base, (b"LINDEX", keys("suspect"), -1))
    return body


def server_facts(client: Client, key: bytes) -> dict[str, str]:
    """INFO of the server that holds `key`; empty where that command is denied."""
    try:
        lines = client.call(key, (b"INFO",)).decode(errors="replace").splitlines()
    except ResponseError:
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)
