"""`doctor`, against real servers."""

import json

from redis_tasks import admin
from tests.support.job_states import send_many
from tests.support.waiting import wait_until


def troubles():
    findings = [finding for finding in admin.doctor() if finding.level != "ok"]
    assert all(finding.remedy for finding in findings)
    return {finding.check: finding for finding in findings}


def levels():
    return {check: finding.level for check, finding in troubles().items() if check != "grace"}


def test_a_server_as_it_comes_lacks_only_persistence(redis, verb):
    assert levels() == {"persistence": "warning"}
    outcome = verb("doctor")
    assert outcome.code == 0 and "appendonly yes" in outcome.out


def test_eviction_and_a_full_memory(redis, redis_server, connect, verb):
    redis.config_set("maxmemory-policy", "volatile-lru")
    assert levels()["eviction"] == "warning"
    redis.config_set("maxmemory-policy", "allkeys-lru")
    outcome = verb("doctor", "--json")
    assert outcome.code == 1
    assert [f["check"] for f in json.loads(outcome.out) if f["level"] == "error"] == ["eviction"]
    connect(redis_server.url, allow_eviction=True)
    assert levels()["eviction"] == "warning"
    redis.config_set("maxmemory-policy", "noeviction")
    redis.config_set("maxmemory", 1)
    assert levels() == {"memory": "error", "persistence": "warning"}


def test_replicas(start_redis, connect):
    primary = start_redis(appendonly="yes", repl_diskless_sync_delay=0)
    connect(primary.url, wait_replicas=1)
    assert levels() == {"replicas": "warning"}
    replica = start_redis(replicaof=f"127.0.0.1 {primary.port}")
    wait_until(lambda: levels() == {})
    connect(primary.url)
    assert "WAIT_REPLICAS to 1" in troubles()["replicas"].remedy
    connect(replica.url)
    assert levels()["replicas"] == "error"


def test_a_user_without_info_is_told_so_and_no_password_shows(redis, redis_server, connect, verb):
    redis.execute_command("ACL", "SETUSER", "app", "on", ">s3cret", "~*", "+@all", "-info")
    connect(redis_server.url.replace("://", "://app:s3cret@"))
    assert levels() == {"server": "warning"}
    assert "s3cret" not in str(verb("doctor"))


def test_queues_that_nobody_serves(redis):
    send_many(2, queue="mail")
    finding = troubles()["queues"]
    assert (finding.level, finding.message) == (
        "error",
        "Queue mail holds 2 jobs and has no worker.",
    )
    admin.pause("mail")
    assert troubles()["queues"].level == "warning"
    redis.set("{rt:mail}:ready", "a string")
    assert "wrong type" in troubles()["queues"].remedy


def test_a_new_queue_is_an_error_only_if_no_worker_comes_for_it(project, redis, monkeypatch):
    app = project()
    app.worker("-Q", "default")
    send_many(1, queue="first", countdown=60)
    assert troubles()["queues"].message == "Queue first holds 1 job and has no worker."
    monkeypatch.setattr("redis_tasks.admin.health._DISCOVERY_TIME", 60)  # for a busy machine
    app.worker()
    send_many(1, queue="second", countdown=60)
    assert "queues" not in troubles()


def test_a_grace_that_a_task_outlasts(project, redis):
    app = project()
    app.worker("--grace", "0.2")
    wait_until(lambda: not troubles().keys() & {"grace", "queues"})
    app.run("work.delay('slow', 0.4)")
    wait_until(admin.task_stats)
    finding = troubles()["grace"]
    assert "shop.tasks.work" in finding.message and "--grace" in finding.remedy
