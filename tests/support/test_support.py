"""The faults that the harness injects are real: otherwise the tests on top of it prove nothing."""

import sys

import pytest
import redis

from tests.support.job_control import lasting_keys
from tests.support.processes import is_alive
from tests.support.waiting import wait_until


@pytest.fixture
def client(relay):
    with redis.Redis.from_url(relay.url, socket_timeout=1) as client:
        client.ping()
        yield client


def test_a_restart_keeps_the_port_and_the_data(redis_server):
    redis_server.client.set("key", "kept")
    redis_server.stop()
    with pytest.raises(redis.ConnectionError):
        redis_server.client.ping()
    redis_server.start()
    assert redis_server.client.get("key") == b"kept"


def test_a_silent_connection_delivers_nothing_and_a_new_one_works(relay, client):
    relay.silence()
    with pytest.raises(redis.TimeoutError):
        client.incr("count")
    assert client.incr("count") == 1


def test_a_refusing_relay_can_be_restored(relay, client):
    relay.refuse()
    client.connection_pool.disconnect()
    with pytest.raises(redis.ConnectionError, match="refused"):
        client.ping()
    relay.restore()
    assert client.ping()


@pytest.mark.parametrize(
    ("reset", "error"), [(False, redis.TimeoutError), (True, redis.ConnectionError)]
)
def test_a_command_whose_reply_is_swallowed_has_run(relay, client, reset, error):
    lost = relay.swallow_reply(request=b"count", reset=reset)
    assert client.ping()
    with pytest.raises(error):
        client.incr("count")
    wait_until(lost.is_set)
    assert client.incr("count") == 2


def test_kill_reaches_an_orphan_in_another_process_group(processes):
    sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
    source = f"import subprocess; print(subprocess.Popen({sleeper}, process_group=0).pid)"
    parent = processes.start("parent", [sys.executable, "-c", source])
    assert parent.wait() == 0
    assert is_alive(int(parent.stdout))
    parent.kill()
    assert not is_alive(int(parent.stdout))


def test_postgres_gives_each_test_a_database(postgres):
    name = postgres.create_database()["NAME"]
    assert postgres.query("SELECT current_database()", database=name) == [(name,)]


def test_a_job_that_moves_while_redis_is_searched_is_still_left(redis_server, monkeypatch):
    client = redis_server.client
    client.lpush("{rt:default}:ready", "job")
    read_ttl = client.pttl

    def claim_and_read_ttl(key):
        client.rpoplpush("{rt:default}:ready", "{rt:default}:processing:worker")
        return read_ttl(key)

    monkeypatch.setattr(client, "pttl", claim_and_read_ttl)
    assert lasting_keys(redis_server) == ["{rt:default}:ready"]
