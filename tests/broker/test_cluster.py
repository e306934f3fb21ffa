"""Redis Cluster: three shards, moving slots, a silent shard and a failover."""

import signal
import time

import pytest
from redis.crc import key_slot

from tests.support.certificates import url_for
from tests.support.cluster import Cluster, queue_slot
from tests.support.faults import (
    TASKS,
    assert_runs,
    load,
    longest_gap,
    more,
    refusal_to_start,
    repeats,
    wait_until_empty,
)
from tests.support.waiting import holds_for, wait_until


@pytest.fixture
def cluster(start_redis):
    return Cluster(start_redis, cluster_node_timeout=120_000)


def test_queues_spread_over_the_shards_from_one_address(project, cluster):
    app = project(URL=url_for("cluster", cluster.shards[:1]))
    queues = [cluster.queue_on(shard) for shard in cluster.shards]
    app.run(f"enqueue_many(work.using(queue=queue).prepare(queue) for queue in {queues})")
    for shard, queue in zip(cluster.shards, queues, strict=True):
        assert shard.client.llen(f"{{rt:{queue}}}:ready") == 1
        assert app.counts(queue)["ready"] == 1
    app.burst()
    assert sorted(app.ledger.keys("end")) == sorted(queues)


def test_a_slot_moved_under_load_loses_and_repeats_nothing(project, cluster, record_property):
    app = project(TASKS, URL=cluster.url)
    queues = [cluster.queue_on(shard) for shard in cluster.shards]
    workers = app.workers(2, "-Q", ",".join(queues))
    first, second, third = cluster.shards
    app.run(f"work.using(queue={queues[0]!r}).delay('across', gate='go')")
    app.ledger.wait_for("start", "across")
    with load(app, queues):
        for source, target in [(first, second), (second, third), (third, first)]:
            # Slowly, so that commands arrive while the queue's keys are on two shards.
            cluster.move_slot(queue_slot(queues[0]), source, target, lambda: time.sleep(0.03))
            more(app, "end")
    app.ledger.open_gate("go")
    wait_until_empty(*cluster.shards)
    record_property("longest gap", longest_gap(app))
    assert (repeats(app), app.ledger.count("refused")) == (0, 0)
    assert [worker.stop() for worker in workers] == [0, 0]


@pytest.mark.parametrize("number", range(3))
def test_a_silent_shard_holds_up_only_its_own_queue(project, cluster, number):
    silent, live = cluster.shards[number], cluster.shards[number - 1]
    stalled, healthy = cluster.queue_on(silent), cluster.queue_on(live)
    app = project(TASKS, URL=cluster.url, LEASE=3)
    app.workers(2, "-Q", f"{stalled},{healthy}")
    for queue in (stalled, healthy):
        app.run(f"work.using(queue={queue!r}).delay({queue!r}, gate='go')")
    app.ledger.wait_for("start", count=2)

    silent.process.signal(signal.SIGSTOP)
    error, seconds = app.run(f"try_to_send('doubtful', {stalled!r})")
    assert "may have been sent" in error and seconds < 5
    live.client.client_kill_filter(_type="normal")  # so everyone must look the shards up again

    def leases_are_good():
        leases = live.client.zrange(f"{{rt:{healthy}}}:leases", 0, -1, withscores=True)
        return len(leases) == 2 and all(deadline > time.time() * 1e6 for _, deadline in leases)

    holds_for(4, leases_are_good)
    assert_runs(app, "meanwhile", healthy)

    silent.process.signal(signal.SIGCONT)
    assert_runs(app, "afterwards", stalled)
    app.ledger.open_gate("go")
    wait_until_empty(*cluster.shards)
    assert repeats(app) == 0


def test_a_sender_outlasts_the_silence_of_the_shard_that_lists_the_queues(project, cluster):
    silent = cluster.first_owner(key_slot(b"{rt}:queues"))
    queue = cluster.queue_on(next(shard for shard in cluster.shards if shard is not silent))
    app = project(URL=cluster.url)
    app.worker("-Q", queue)
    app.run("redis_tasks.broker.producer._REGISTER_EVERY = 0")  # as if a minute had passed
    assert_runs(app, "before", queue)
    app.run("redis_tasks.broker.producer._REGISTER_EVERY = 60")
    silent.process.signal(signal.SIGSTOP)
    assert_runs(app, queue=queue)


def test_a_killed_shards_replica_takes_over_with_every_accepted_job(
    project, start_redis, record_property
):
    cluster = Cluster(start_redis, cluster_node_timeout=2000)
    shard = cluster.shards[0]
    replica, queue = cluster.add_replica(shard), cluster.queue_on(shard)
    app = project(TASKS, URL=cluster.url)
    app.worker("-Q", queue)
    with load(app, [queue]):
        shard.kill()
        wait_until(lambda: replica.client.info("replication")["role"] == "master", timeout=60)
    record_property("longest gap", longest_gap(app))
    wait_until_empty(replica)


def test_a_url_of_the_wrong_kind_is_explained(project, cluster, redis_server):
    for shard in cluster.shards[:2]:  # at least one doesn't hold the queue
        assert "redis+cluster://" in refusal_to_start(project(URL=shard.url))
    line = refusal_to_start(project(URL=url_for("cluster", [redis_server])))
    assert "cluster support disabled" in line
