"""The admin functions over several shards."""

import pytest

from redis_tasks import admin
from tests.admin.test_stats import ran, record
from tests.support.cluster import Cluster
from tests.support.job_states import bury, ids_of

pytestmark = pytest.mark.slow


def test_every_shard_is_read_repaired_and_examined(start_redis, connect):
    cluster = Cluster(start_redis)
    connect(cluster.url, wait_replicas=0)
    queues = [cluster.queue_on(shard) for shard in cluster.shards]
    ids = [job_id for queue in queues for job_id in bury(2, queue=queue)]
    for queue in queues:
        record([ran("shop.work", 1)], queue)
    assert ids_of(admin.jobs("dead", task="shop.work")) == ids[::-1]
    assert sum(point.succeeded for point in admin.history()) == len(admin.task_stats()) == 3
    assert len(admin.failures()) == 3
    assert admin.retry(all=True) == 6
    assert [admin.status()["queues"][queue]["ready"] for queue in queues] == [2, 2, 2]

    cluster.shards[2].client.config_set("maxmemory-policy", "allkeys-lru")
    assert {f.level for f in admin.doctor() if f.check == "eviction"} == {"ok", "error"}
