"""Redis Sentinel: failovers, and primaries whose replicas are missing."""

import signal
import time

import pytest

from tests.support.certificates import url_for
from tests.support.faults import (
    READY,
    TASKS,
    assert_runs,
    held,
    load,
    longest_gap,
    more,
    refusal_to_start,
    repeats,
    wait_until_empty,
    wait_until_idle,
)
from tests.support.ports import HOST
from tests.support.sentinel import SERVICE, SentinelGroup, replica_states, wait_for_replicas
from tests.support.waiting import wait_until

NO_REPLICA = "a failover may lose jobs"


def waits(server):
    return server.client.info("commandstats").get("cmdstat_wait", {"calls": 0})["calls"]


@pytest.mark.parametrize("fault", ["forced", "killed", "frozen"])
def test_a_failover_under_load_loses_no_accepted_job(project, start_redis, fault, record_property):
    group = SentinelGroup(start_redis, sentinels=3)
    app = project(TASKS, URL=group.url)
    worker = app.worker()
    with load(app):
        began = time.time()
        if fault == "forced":
            group.force_failover()
        else:
            group.primary.process.signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
        group.wait_for_primary(group.replicas[0])
        record_property("agreed", time.time() - began)
    record_property("longest gap", longest_gap(app))
    record_property("refused, repeated", (app.ledger.count("refused"), repeats(app)))
    wait_until_empty(group.replicas[0])
    assert worker.stop() == 0


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_forced_failover_loses_nothing_that_only_the_old_primary_had(
    project, start_redis, replicas
):
    """With no worker, which could hide a loss by running the job from the old primary."""
    group = SentinelGroup(start_redis, replicas, sentinels=3)
    app = project(TASKS, URL=group.url)
    senders = [app.shell() for _ in range(2)]
    for name, sender in zip("ab", senders, strict=True):
        sender.begin(f"keep_sending(['default'], {name!r})")
    more(app, "accepted")
    group.force_failover()
    [promoted] = wait_until(
        lambda: [r for r in group.replicas if r.client.info()["role"] == "master"]
    )
    group.wait_for_primary(promoted)
    more(app, "accepted")
    app.ledger.open_gate("enough")
    for sender in senders:
        sender.result()
    app.burst()
    assert set(app.ledger.keys("accepted")) <= set(app.ledger.keys("end"))
    assert repeats(app) == 0


def test_a_blocked_worker_follows_before_the_old_primary_is_told(project, start_redis):
    group = SentinelGroup(start_redis)
    app = project(URL=group.url)
    app.worker()
    app.run("work.delay('across', gate='go')")
    app.ledger.wait_for("start", "across")
    wait_until_idle(group.primary)
    wait_for_replicas(group.primary, 1)
    group.primary.client.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof")
    group.force_failover()
    group.wait_for_primary(group.replicas[0])
    wait_until_idle(group.replicas[0])
    assert group.primary.client.info("replication")["role"] == "master"
    app.ledger.open_gate("go")
    wait_until_empty(group.replicas[0])
    assert repeats(app) == 0


def test_a_job_acknowledged_only_to_the_old_primary_is_not_held_for_ever(project, start_redis):
    group = SentinelGroup(start_redis)
    app = project(URL=group.url)
    app.worker()
    app.run("work.delay('across', gate='go')")
    app.ledger.wait_for("start")
    wait_for_replicas(group.primary, 1)
    group.force_failover()
    wait_until(lambda: group.replicas[0].client.info("replication")["role"] == "master")
    group.sentinels[0].process.signal(signal.SIGSTOP)  # so that nobody hears of it yet
    app.ledger.open_gate("go")
    wait_until_empty(group.primary)
    assert len(held(group.replicas[0])) == 1
    group.sentinels[0].process.signal(signal.SIGCONT)
    wait_until_empty(group.replicas[0])


def test_a_worker_that_blocks_on_a_demoted_primary_finds_the_new_one(project, start_redis):
    group = SentinelGroup(start_redis)
    app = project(URL=group.url)
    app.worker()
    wait_until_idle(group.primary)
    group.force_failover()
    wait_until(lambda: group.replicas[0].client.info("replication")["role"] == "master")
    group.primary.client.replicaof(HOST, group.replicas[0].port)
    group.wait_for_primary(group.replicas[0])
    wait_until_idle(group.replicas[0])
    wait_for_replicas(group.replicas[0], 1)
    assert_runs(app)


def test_a_primary_without_replica_takes_jobs_with_one_warning_and_no_wait(project, start_redis):
    group = SentinelGroup(start_redis, replicas=0)
    app = project(URL=group.url)
    before, sender = waits(group.primary), app.shell()
    sender.run("[work.delay(n) for n in range(20)]")
    assert waits(group.primary) == before
    assert sender.process.stderr.count(NO_REPLICA) == 1
    app.burst()
    assert app.ledger.count("end") == 20


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_sends_go_on_without_a_dead_replica_and_wait_for_it_again(project, start_redis, fault):
    group = SentinelGroup(start_redis)
    [replica] = group.replicas
    app = project(TASKS, URL=group.url)
    sender = app.shell()
    sender.run("work.delay('confirmed')")
    assert NO_REPLICA not in sender.process.stderr
    if fault == "killed":
        replica.kill()
    else:
        replica.process.signal(signal.SIGSTOP)
        wait_until(lambda: "s_down" in replica_states(group.sentinels[0])[0]["flags"])
    sender.run("work.delay('first without')")
    before = waits(group.primary)
    sender.run("for n in range(15): work.delay(n); time.sleep(0.1)")
    assert waits(group.primary) == before
    assert sender.process.stderr.count(NO_REPLICA) == 1
    assert group.primary.client.llen(READY) == 17

    if fault == "killed":
        replica.start()
    else:
        replica.process.signal(signal.SIGCONT)
    wait_until(lambda: sender.run("try_to_send('again')") and waits(group.primary) > before)


def test_a_job_that_a_live_replica_has_not_confirmed_is_not_accepted(project, start_redis):
    group = SentinelGroup(start_redis, down_after=600)
    app = project(TASKS, URL=group.url)
    app.run("work.delay('confirmed')")
    group.replicas[0].process.signal(signal.SIGSTOP)
    error, seconds = app.run("try_to_send('unconfirmed')")
    assert "no replica confirmed" in error and "may have been sent" in error
    assert seconds < 5
    assert group.primary.client.llen(READY) == 2, "the resends added nothing"


def test_a_sentinel_that_missed_a_failover_misleads_nobody(project, start_redis):
    group = SentinelGroup(start_redis)
    former = start_redis()  # what it takes for the primary
    stale = start_redis(sentinel=[f"monitor {SERVICE} {HOST} {former.port} 9"])
    group.force_failover()
    group.wait_for_primary(group.replicas[0])
    app = project(URL=url_for("sentinel", [stale, *group.sentinels], SERVICE))
    app.run("work.delay('new')")
    assert group.replicas[0].client.llen(READY) == 1
    assert former.client.llen(READY) == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_one_live_sentinel_is_enough(project, start_redis, number):
    group = SentinelGroup(start_redis, replicas=0, sentinels=2)
    group.sentinels[0].process.signal(number)
    app = project(URL=group.url)
    app.worker()
    assert_runs(app)


def test_jobs_go_on_while_every_sentinel_is_down(project, start_redis):
    group = SentinelGroup(start_redis)
    app = project(URL=group.url)
    app.worker()
    assert_runs(app, "before")
    group.sentinels[0].kill()
    group.primary.client.client_kill_filter(_type="normal")
    assert_runs(app, "after")


def test_sentinels_have_a_password_of_their_own(project, start_redis):
    group = SentinelGroup(start_redis, replicas=0, sentinel_config={"requirepass": "s3cret"})
    app = project(URL=f"{group.url}?sentinel_password=s3cret")
    app.worker()
    assert_runs(app)
    for query in ("", "?sentinel_password=s3cret-not"):
        line = refusal_to_start(project(URL=group.url + query))
        assert "sentinel_password" in line and "s3cret" not in line


def test_an_unknown_service_or_the_wrong_scheme_is_named(project, start_redis):
    group = SentinelGroup(start_redis, replicas=0)
    assert "redis+sentinel://" in refusal_to_start(project(URL=group.sentinels[0].url))
    assert "'typo'" in refusal_to_start(project(URL=group.url.replace(SERVICE, "typo")))
