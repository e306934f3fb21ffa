"""One Redis, a Sentinel group or a Cluster, as the faults and the final checks need them.

Each primary has one replica, which is what the default `WAIT_REPLICAS` covers.
"""

import contextlib

import redis

from tests.support.cluster import Cluster, command, queue_slot
from tests.support.sentinel import SERVICE, SentinelGroup, wait_for_replicas
from tests.support.waiting import wait_until

_PATIENCE = 90  # an election that nobody wins is held again after a pause


class Single:
    def __init__(self, start_redis):
        self.servers = [start_redis(appendfsync="always")]
        self.url = self.servers[0].url

    def primary(self, queue):
        return self.servers[0]


class _Replicated:
    def replica(self, queue):
        port = self.primary(queue).client.info("replication")["slave0"]["port"]
        return self._at(port)

    def wait_for_successor(self, queue, old):
        wait_until(lambda: self.primary(queue, old) is not old, "a failover", timeout=_PATIENCE)

    def wait_until_whole(self):
        """Wait until every primary has a replica that has all its data and could take over."""
        wait_until(self._is_whole, "Redis to heal", timeout=_PATIENCE, interval=0.1)
        for primary in self._primaries():
            wait_for_replicas(primary, 1)

    def _primaries(self):
        return [node for node in self._nodes if _replication(node).get("role") == "master"]

    def _is_whole(self):
        links = [_replication(node).get("master_link_status") for node in self._nodes]
        return links.count("up") == len(self._primaries()) == len(self._nodes) / 2

    def _at(self, port):
        return next(node for node in self._nodes if node.port == port)


class Watched(_Replicated):
    forcing_forgets = True  # the old primary goes on taking writes for a while

    def __init__(self, start_redis):
        self._group = group = SentinelGroup(start_redis, replicas=1, sentinels=3)
        self._nodes = [group.primary, *group.replicas]
        self.servers, self.url = [*self._nodes, *group.sentinels], group.url
        for sentinel in group.sentinels:  # demotes an old primary after 3 s, and not after 10 to 20
            with contextlib.suppress(redis.ResponseError):  # before Redis 7
                periods = "INFO-PERIOD", 1000, "PUBLISH-PERIOD", 500
                sentinel.client.execute_command("SENTINEL", "DEBUG", *periods)

    def primary(self, queue, avoiding=None):
        return self._at(self._group.sentinels[0].client.sentinel_master(SERVICE)["port"])

    def force_failover(self, queue):
        self._group.force_failover()

    def _is_whole(self):
        def is_content(client):
            primary, replicas = client.sentinel_master(SERVICE), client.sentinel_slaves(SERVICE)
            states = [(replica["flags"], replica["master-link-status"]) for replica in replicas]
            named = [self._at(primary["port"])] == self._primaries()
            return named and primary["flags"] == "master" and states == [("slave", "ok")]

        return super()._is_whole() and all(is_content(s.client) for s in self._group.sentinels)


class Sharded(_Replicated):
    forcing_forgets = False  # the primary holds its clients until the replica has caught up

    def __init__(self, start_redis):
        self._cluster = cluster = Cluster(
            start_redis, cluster_node_timeout=2000, cluster_allow_replica_migration="no"
        )
        self._nodes = self.servers = list(cluster.shards)
        for shard in cluster.shards:
            self._nodes.append(_add_replica(cluster, shard, self._nodes))
        self.url = cluster.url
        self.wait_until_whole()

    def primary(self, queue, avoiding=None):
        """Asks any node but the one to avoid, which may be dead or frozen."""
        asked, slot = next(n for n in self._nodes if n is not avoiding), queue_slot(queue)
        return next(self._at(ports[0]) for a, b, ports in _slots(asked) if a <= slot <= b)

    def force_failover(self, queue):
        replica = self.replica(queue)

        def promoted():  # the command lapses after 5 s, if the votes don't come
            command(replica, "FAILOVER")
            with contextlib.suppress(AssertionError):
                return wait_until(lambda: _replication(replica)["role"] == "master", timeout=6)

        wait_until(promoted, "a failover", timeout=_PATIENCE)

    def move_queue(self, queue, rng):
        self._cluster.shards, source = self._primaries(), self.primary(queue)
        target = rng.choice([shard for shard in self._cluster.shards if shard is not source])
        self._cluster.move_slot(queue_slot(queue), source, target)

    def _is_whole(self):
        if not super()._is_whole():
            return False
        first, *others = [_slots(node) for node in self._nodes]
        failing = any(b"fail" in command(node, "NODES") for node in self._nodes)
        agreed = all(other == first for other in others)
        return agreed and not failing and all(len(ports) == 2 for *_, ports in first)


def _add_replica(cluster, shard, nodes):
    """`add_replica` waits until each of `shards` knows just those nodes and the new one."""
    shards, cluster.shards = cluster.shards, list(nodes)
    replica = cluster.add_replica(shard)
    cluster.shards = shards
    return replica


def _slots(node):
    """Return each range of slots, with the ports of its primary and its replicas."""
    return sorted((a, b, [n[1] for n in nodes]) for a, b, *nodes in command(node, "SLOTS"))


def _replication(node):
    return node.client.info("replication")


STORES = {"single": Single, "sentinel": Watched, "cluster": Sharded}
