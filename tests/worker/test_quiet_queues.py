"""A worker on many queues spends little on the quiet ones, and misses nothing there."""

import json
import signal
import time
from contextlib import closing

import pytest

from redis_tasks.broker import RedisBroker
from redis_tasks.broker.leases import renew_quiet
from redis_tasks.config.settings import read_settings
from redis_tasks.utils.service import Service
from redis_tasks.worker.child.poller import Poller
from tests.support.waiting import holds_for, wait_until

COUNT = 60
QUEUES = [f"q{number:02}" for number in range(COUNT)]
ALL = ("-Q", ",".join(QUEUES))
LAST = QUEUES[-1]
KEY = f"{{rt:{LAST}}}:"
FEW_CONNECTIONS = 12


def calls(server, command):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def connections(server):
    return server.client.info("clients")["connected_clients"]


def wait_until_quiet(server, workers=1):
    """Wait until the last queue is renewed without its heartbeat, and the heartbeats have hung up.

    The first sign isn't enough by itself, because a child's first claim is a renewal too.
    """
    states = []

    def is_quiet():
        with server.client.pipeline() as both:
            state = both.get(f"{KEY}renewed").hgetall(f"{KEY}workers").execute()
        if state[1] and state not in states:
            states.append(state)
        described_once = len(states) > 2 and states[-1][1] == states[-3][1]
        return described_once and connections(server) < FEW_CONNECTIONS * workers

    wait_until(is_quiet, "the queues to be quiet", timeout=60)


@pytest.fixture
def app(project):
    return project(LEASE=3)


def test_quiet_queues_share_connections_and_keep_their_worker(app, redis_server):
    worker = app.worker(*ALL)
    wait_until_quiet(redis_server)
    holds_for(4, lambda: app.counts(LAST)["workers"] == 1)
    wait_until(lambda: connections(redis_server) < FEW_CONNECTIONS, "few connections")
    assert worker.stop() == 0
    assert not redis_server.client.keys("*:leases")


def test_jobs_are_found_however_they_arrive(app, redis_server):
    app.worker(*ALL)
    wait_until_quiet(redis_server)
    pushed = {"task": "shop.tasks.work", "args": {"key": "pushed"}}
    redis_server.client.lpush(f"{KEY}ready", json.dumps(pushed))
    app.run("""
        work.using(queue="q58").delay("plain")
        work.using(queue="q57", priority=5).delay("urgent")
        work.using(queue="q56", countdown=4).delay("later")
        first, then = work.using(queue="q55").prepare(1), work.using(queue="q54").prepare("next")
        redis_tasks.chain(first, then).delay()
    """)
    app.ledger.wait_for("end", count=6)
    assert set(app.ledger.keys("end")) == {"pushed", "plain", "urgent", "later", 1, "next"}


def test_a_queue_has_a_blocking_wait_only_while_it_is_in_use(app, redis_server):
    app.worker(*ALL)
    wait_until_quiet(redis_server)
    before = calls(redis_server, "blmove")
    app.run(f"work.using(queue={LAST!r}).delay(1)")
    wait_until(lambda: calls(redis_server, "blmove") > before, "a blocking wait")
    clients = redis_server.client.client_list
    wait_until(lambda: all(each["cmd"] != "blmove" for each in clients()), "it to be given up")
    app.run(f"work.using(queue={LAST!r}).delay(2)")
    app.ledger.wait_for("end", 2)


def test_a_long_job_keeps_its_lease_and_is_listed(app, redis_server):
    app.workers(2, *ALL)
    wait_until_quiet(redis_server, workers=2)
    app.run(f"work.using(queue={LAST!r}).delay('long', gate='go')")
    app.ledger.wait_for("start")

    def running():
        return [job for worker in app.json("status")["workers"] for job in worker["running"]]

    wait_until(lambda: running() and running()[0]["seconds"] > 4, "the job to outlast a lease")
    assert app.ledger.count("start") == 1
    app.ledger.open_gate("go")
    wait_until(lambda: not running(), "the job to leave the list")


def test_the_job_of_a_killed_worker_is_recovered(app, redis_server):
    victim = app.worker("-Q", LAST)
    app.run(f"work.using(queue={LAST!r}).delay('orphan', gate='go')")
    app.ledger.wait_for("start")
    rescuer = app.worker(*ALL)
    victim.kill()
    app.ledger.open_gate("go")
    assert app.ledger.wait_for("end")[0].worker == rescuer.name


def test_a_job_that_lands_in_a_departed_consumers_inbox_is_recovered(app, redis_server):
    app.worker(*ALL)
    wait_until_quiet(redis_server)
    before = set(redis_server.client.zrange(f"{KEY}leases", 0, -1))
    leaver = app.worker("-Q", LAST)
    wait_until(lambda: redis_server.client.zcard(f"{KEY}leases") == 2, "its lease")
    [name] = set(redis_server.client.zrange(f"{KEY}leases", 0, -1)) - before
    assert leaver.stop() == 0
    late = {"task": "shop.tasks.work", "args": {"key": "late"}}
    redis_server.client.lpush(f"{KEY}inbox:{name.decode()}", json.dumps(late))
    app.ledger.wait_for("end", "late")


def test_the_worker_is_listed_again_after_redis_has_lost_its_data(app, redis_server):
    app.worker(*ALL)
    wait_until_quiet(redis_server)
    redis_server.client.flushall()
    wait_until(lambda: redis_server.client.hlen(f"{KEY}workers"), "its description")


def test_an_outage_makes_no_idle_worker_look_lost(app, redis_server):
    app.workers(2, *ALL)
    wait_until_quiet(redis_server, workers=2)
    redis_server.process.signal(signal.SIGSTOP)
    time.sleep(4)  # the outage lasts for longer than the lease
    redis_server.process.signal(signal.SIGCONT)
    wait_until_quiet(redis_server, workers=2)
    assert not redis_server.client.keys("*:workers:gone")


def test_an_outage_is_not_logged_once_for_each_queue(app, redis_server):
    worker = app.worker(*ALL)
    wait_until_quiet(redis_server)
    redis_server.stop()
    worker.wait_for_output("will keep trying")
    holds_for(2, lambda: worker.stderr.count("will keep trying") < COUNT / 3)
    redis_server.start()
    app.run(f"work.using(queue={LAST!r}).delay('after')")
    app.ledger.wait_for("end", "after")


def test_a_dead_workers_quiet_queues_stay_due_for_a_sweep(app, redis_server):
    """Its leases would be extended, as after an outage, if nobody seemed to be renewing any."""
    client = redis_server.client
    now = int(time.time() * 1e6)
    client.zadd(f"{KEY}leases", {"ours": now + 10**6, "dead": now - 1})
    client.set(f"{KEY}renewed", now - 10**6)
    broker = RedisBroker(read_settings({}, redis_server.url))
    with closing(broker.client()) as own:
        assert renew_quiet(own, {broker.keys(LAST): 0}, 600, ["ours"]) == {}
    assert int(client.get(f"{KEY}renewed")) >= now


def test_the_worker_is_not_silent_if_only_a_quiet_queue_was_ever_sent_to(app, redis_server):
    app.run(f"work.using(queue={LAST!r}).delay(1)")
    app.worker(*ALL)
    wait_until_quiet(redis_server)
    holds_for(6, lambda: [each["silent"] for each in app.json("status")["workers"]] == [False])


def test_a_polled_wait_ends_after_a_failover(connect, redis_server, monkeypatch):
    """Only an exchange shows which jobs the new primary thinks that the process holds."""
    broker, ended = connect(redis_server.url).broker, []
    monkeypatch.setattr(Service, "start", lambda service: service)
    poller = Poller(broker)
    poller.add(broker.keys(LAST), broker.topology.epoch, lambda: ended.append(LAST))
    with closing(poller._client):
        poller._tick()
        assert not ended
        broker.topology.epoch += 1
        poller._tick()
        poller._tick()
    assert ended == [LAST]
