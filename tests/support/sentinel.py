"""A primary, its replicas and the Sentinels that watch them.

    group = SentinelGroup(start_redis, replicas=1, sentinels=3)
    group.url, group.primary, group.replicas, group.sentinels      # `RedisServer`s
    group.force_failover(); group.wait_for_primary(group.replicas[0])

`start_redis(**config)` returns a running `RedisServer`. Other keywords configure the data servers.
"""

import redis

from tests.support.certificates import data_port, tls_config, url_for
from tests.support.ports import HOST
from tests.support.waiting import wait_until

SERVICE = "jobs"


def wait_for_replicas(primary, count):
    """Until that many confirm a write, which they do a moment later than they are online."""

    def confirmed():
        pipeline = primary.client.pipeline(transaction=False)
        return pipeline.publish("probe", "").wait(count, 100).execute()[1] >= count

    wait_until(confirmed, f"{count} replica(s)")


# redis-py's own methods for these two raise TypeError in some of its versions.
def primary_state(sentinel):
    return _fields(sentinel.client.execute_command("SENTINEL", "MASTER", SERVICE))


def replica_states(sentinel):
    return list(map(_fields, sentinel.client.execute_command("SENTINEL", "SLAVES", SERVICE)))


def _fields(reply):
    pairs = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
    return {name.decode(): value.decode() for name, value in pairs}


class SentinelGroup:
    def __init__(
        self,
        start_redis,
        replicas=1,
        sentinels=1,
        *,
        down_after=2,
        certificate=None,
        sentinel_config=(),
        **config,
    ):
        def start(**more):
            return start_redis(**tls_config(certificate), **more)

        self.primary = start(repl_diskless_sync_delay=0, **config)
        address = f"{HOST} {data_port(self.primary)}"
        self.replicas = [
            start(repl_diskless_sync_delay=0, replicaof=address, **config) for _ in range(replicas)
        ]
        wait_for_replicas(self.primary, replicas)
        rules = [
            f"monitor {SERVICE} {address} {sentinels // 2 + 1}",
            f"down-after-milliseconds {SERVICE} {down_after * 1000}",
            f"failover-timeout {SERVICE} 5000",
        ]
        self.sentinels = [start(sentinel=rules, **dict(sentinel_config)) for _ in range(sentinels)]
        self.url = url_for("sentinel", self.sentinels, f"{SERVICE}/0", certificate)
        wait_until(self._acquainted, "the Sentinels to know the replicas and each other")

    def force_failover(self):
        """Through the last Sentinel, so that the one that clients ask first hears of it late."""

        def begun():
            try:
                return self.sentinels[-1].client.execute_command("SENTINEL", "FAILOVER", SERVICE)
            except redis.ResponseError:  # its news of the replica is too old
                return False

        wait_until(begun, "a failover to begin")

    def wait_for_primary(self, server):
        def agreed():
            return {int(primary_state(s)["port"]) for s in self.sentinels} == {data_port(server)}

        wait_until(agreed, "the Sentinels to name the new primary", timeout=90)

    def _acquainted(self):
        for sentinel in self.sentinels:
            others = int(primary_state(sentinel)["num-other-sentinels"])
            links = [r["master-link-status"] for r in replica_states(sentinel)]
            if others < len(self.sentinels) - 1 or links != ["ok"] * len(self.replicas):
                return False
        return True
