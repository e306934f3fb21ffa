"""The admin functions over several shards."""

import signal

import pytest

from redis_tasks import admin
from tests.admin.test_stats import ran, record
from tests.support.cluster import Cluster
from tests.support.job_states import bury, finish, ids_of, send_many
from tests.support.sentinel import SentinelGroup
from tests.support.waiting import wait_until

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


def test_the_history_of_every_shard_is_searched_and_limited(start_redis, connect):
    cluster = Cluster(start_redis)
    app = connect(cluster.url, wait_replicas=0)
    queues = [cluster.queue_on(shard) for shard in cluster.shards]
    ids = [finish(2000, queue=queue)[1711] for queue in queues]
    assert ids_of(admin.jobs(search="n=1711")) == ids[::-1]
    assert admin.once("token", lambda: {"n": 1}) == admin.once("token", dict) == {"n": 1}
    cluster.shards[0].client.config_set("maxmemory", 1_000_000)
    app.broker.limit_history([])
    assert [admin.job(job_id) is None for job_id in ids] == [True, False, False]

    cluster.shards[0].client.config_set("maxmemory", 0)
    send_many(5, queue=queues[1])
    assert admin.purge(queues[1]) == len(list(admin.jobs("cancelled"))) == 5


def test_the_history_outlives_a_failover(start_redis, connect, project):
    group = SentinelGroup(start_redis, sentinels=3)
    app = project(URL=group.url)
    connect(group.url)
    app.worker()

    def run(key):
        job_id = app.run(f"work.delay({key!r})")
        wait_until(lambda: (job := admin.job(job_id)) and job.state == "succeeded")
        return job_id

    before = run("before")
    wait_until(lambda: group.replicas[0].client.exists("{rt:default}:history"))
    group.primary.process.signal(signal.SIGKILL)
    group.wait_for_primary(group.replicas[0])
    after = run("after")
    assert ids_of(admin.jobs("succeeded", search="work")) == [after, before]
