"""No one job, whatever another program has written, can hold up the others."""

import json

import pytest

from tests.support.faults import READY, wait_until_empty

WORK = b'"task":"shop.tasks.work","args":{"key":"odd"}'
WITH_ID = WORK + b',"id":"default.0123456789abcdef0123"'
ODD = {
    "a Latin-1 key": b'{%b,"caf\xe9":1}' % WORK,
    "a Latin-1 value": b'{%b,"note":"caf\xe9"}' % WITH_ID,
    "a lone surrogate": b'{%b,"\\ud800":1}' % WORK,
    "an endless time": b'{%b,"at":1%b}' % (WITH_ID, b"0" * 400),
    "an endless ttl": b'{%b,"control":{"ttl":1%b}}' % (WITH_ID, b"0" * 30),
    "a rate with no window": b'{%b,"control":{"gate":{"name":"g","rate":1}}}' % WITH_ID,
    "a gate for nobody": b'{%b,"control":{"gate":{"name":"g","most":-1}}}' % WORK,
    "a priority that nobody claims": b'{%b,"control":{"priority":-5000}}' % WORK,
    "a step in no queue": b'{%b,"control":{"successors":[["a b",1]]}}' % WITH_ID,
    "a negative attempt": b'{%b,"past":{"attempt":-9}}' % WITH_ID,
}


def good(key):
    return json.dumps({"task": "shop.tasks.work", "args": {"key": key}})


def assert_only_the_odd_ones_died(app, server, bodies):
    wait_until_empty(server)
    assert sorted(app.ledger.keys("end")) == list(range(5))
    assert sorted(server.client.hvals("{rt:default}:dead:jobs")) == sorted(bodies)
    assert {job["error"].partition(":")[0] for job in app.json("jobs", "dead")} == {"Unreadable"}


@pytest.mark.parametrize("kind", ODD)
def test_an_odd_job_is_dead_with_its_bytes_and_the_rest_run(project, redis_server, kind):
    app = project()
    redis_server.client.lpush(READY, good(0), good(1), ODD[kind], good(2), good(3), good(4))
    app.burst()
    assert_only_the_odd_ones_died(app, redis_server, [ODD[kind]])


def test_odd_jobs_do_not_stop_the_recovery_of_a_dead_worker(project, redis_server):
    app = project(LEASE=1)
    redis_server.client.rpush("{rt:default}:processing:gone", *ODD.values(), *map(good, range(5)))
    redis_server.client.zadd("{rt:default}:leases", {"gone": 1})
    app.burst()
    assert_only_the_odd_ones_died(app, redis_server, ODD.values())


def test_a_job_on_which_admission_fails_is_dead_and_the_rest_run(project, redis_server):
    source = """
        import dataclasses

        @dataclasses.dataclass
        class Account:
            number: int

            def __format__(self, spec):
                return str(1 / self.number)

        @task(concurrency=1, key="{account}")
        def limited(account: Account): ...
    """
    app = project(source)
    odd = b'{"task":"shop.tasks.limited","args":{"account":{"number":0}},"id":"default.1"}'
    redis_server.client.lpush(READY, odd, *map(good, range(5)))
    app.burst()
    assert_only_the_odd_ones_died(app, redis_server, [odd])
