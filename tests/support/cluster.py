"""A Redis Cluster of three shards.

    cluster = Cluster(start_redis)
    cluster.url, cluster.shards                     # `RedisServer`s
    queue = cluster.queue_on(cluster.shards[1])     # a queue whose keys that shard holds
    cluster.move_slot(queue_slot(queue), cluster.shards[1], cluster.shards[2])
    replica = cluster.add_replica(cluster.shards[0])

`start_redis(**config)` returns a running `RedisServer`. Other keywords configure every node.
"""

import itertools

from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot

from tests.support.certificates import data_port, tls_config, url_for
from tests.support.ports import HOST, free_port_pair
from tests.support.sentinel import wait_for_replicas
from tests.support.waiting import wait_until

_SHARDS = 3
_BUS_DISTANCE = 10_000  # Redis 6.2 can put the cluster bus nowhere else


def queue_slot(queue):
    return key_slot(f"{{rt:{queue}}}".encode())


def command(node, *words):
    return node.client.execute_command("CLUSTER", *words)


class Cluster:
    def __init__(self, start_redis, *, certificate=None, **config):
        self._start_redis, self._certificate, self._config = start_redis, certificate, config
        self.shards = [self._start_node() for _ in range(_SHARDS)]
        for number, shard in enumerate(self.shards):
            command(shard, "SET-CONFIG-EPOCH", number + 1)
            command(shard, "ADDSLOTS", *(s for s in range(SLOTS) if self.first_owner(s) is shard))
        self._introduce(self.shards)
        self.url = url_for("cluster", self.shards, certificate=certificate)

    def first_owner(self, slot):
        return self.shards[slot * _SHARDS // SLOTS]

    def queue_on(self, shard):
        names = (f"q{number}" for number in itertools.count())
        return next(name for name in names if self.first_owner(queue_slot(name)) is shard)

    def add_replica(self, shard):
        replica = self._start_node()
        self._introduce([*self.shards, replica])
        command(replica, "REPLICATE", command(shard, "MYID"))
        wait_for_replicas(shard, 1)
        for node in self.shards:
            wait_until(lambda node=node: b"slave" in command(node, "NODES"), "news of the replica")
        return replica

    def move_slot(self, slot, source, target, after_each_key=lambda: None):
        """As `redis-cli --cluster reshard` does it, but one key at a time."""
        command(target, "SETSLOT", slot, "IMPORTING", command(source, "MYID"))
        command(source, "SETSLOT", slot, "MIGRATING", command(target, "MYID"))
        while keys := command(source, "GETKEYSINSLOT", slot, 1):
            source.client.migrate(HOST, data_port(target), keys, 0, 10_000)
            after_each_key()
        for node in dict.fromkeys([target, source, *self.shards]):
            command(node, "SETSLOT", slot, "NODE", command(target, "MYID"))

    def _start_node(self):
        tls = tls_config(self._certificate)
        port = free_port_pair(_BUS_DISTANCE)
        return self._start_redis(
            cluster_enabled="yes",
            repl_diskless_sync_delay=0,
            **({**tls, "tls_port": port, "tls_cluster": "yes"} if tls else {"port": port}),
            **self._config,
        )

    def _introduce(self, nodes):
        for one, other in itertools.combinations(nodes, 2):
            command(one, "MEET", HOST, data_port(other))

        def formed(node):
            table = command(node, "NODES")
            met = table.count(b"\n") == len(nodes) and b"handshake" not in table
            whole = f"cluster_slots_ok:{SLOTS}".encode()
            return met and all(x in command(node, "INFO") for x in (b"cluster_state:ok", whole))

        wait_until(lambda: all(map(formed, nodes)), "the cluster to form")
