"""What Redis may still hold after a soak: nothing that grows with the number of jobs or faults."""

from tests.chaos.terms import QUEUES
from tests.support.waiting import wait_until

_SINGLE_VALUES = {"queues", "renewed", "gates:turn"}
_TRIMMED_BY_AGE = ("departed", "once", "cancelled", "unconfirmed")
_A_MONTH_AND_A_DAY = 31 * 86400 * 10**6


def work_left(store):
    """Jobs and messages that will move by themselves. Steps behind a dead job won't."""
    return sum(_work_left_in(store.primary(queue).client, f"{{rt:{queue}}}:") for queue in QUEUES)


def _work_left_in(client, base):
    pipeline = client.pipeline().zcard(f"{base}blocked").hlen(f"{base}parked")
    for key in filter(_is_list_of_jobs, client.keys(f"{base}[^j]*")):
        pipeline.llen(key)
    blocked, parked, *lengths = pipeline.execute()
    # A list that has emptied since it was found still counts: its job may be in a new list.
    return parked - blocked + sum(max(length, 1) for length in lengths)


def _is_list_of_jobs(key):
    return key.split(b":")[2] in (b"ready", b"inbox", b"processing", b"suspect", b"outgoing")


def problems(site):
    """Delete the dead, let a month pass, give one worker a round of upkeep, and look."""
    site.shell.run("from redis_tasks import admin; admin.delete(all=True)")
    for queue in QUEUES:
        client = site.store.primary(queue).client
        for name in _TRIMMED_BY_AGE:
            key = f"{{rt:{queue}}}:{name}"
            if scores := dict(client.zrange(key, 0, -1, withscores=True)):
                client.zadd(key, {member: at - _A_MONTH_AND_A_DAY for member, at in scores.items()})
    site.seats[0].fill()

    def growing():
        servers = {site.store.primary(queue) for queue in QUEUES}
        return [item for server in servers for item in _growing(server.client).items()]

    try:
        wait_until(lambda: not growing(), timeout=15)
    except AssertionError:
        yield f"keys are left that never expire: {dict(growing()[:20])}"


def _growing(client):
    """Sizes of the keys without a TTL, other than those which one running worker accounts for."""
    sizes = {b"list": client.llen, b"hash": client.hlen, b"zset": client.zcard}
    keys = client.keys()
    pipeline = client.pipeline(transaction=False)
    for key in keys:
        pipeline.ttl(key)
    growing = {}
    for key, ttl in zip(keys, pipeline.execute(), strict=True):
        name = key.decode().partition("}:")[2]
        if ttl == -1 and name not in _SINGLE_VALUES:
            size = sizes.get(client.type(key), client.exists)(key)
            if size > (name in ("leases", "workers", "versions", "ready")):
                growing[key.decode()] = size
    return growing
