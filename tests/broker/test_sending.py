"""What a web process sees when Redis can't take a job, and sends from threads and forks."""

import signal
from unittest import mock

import pytest
from redis.exceptions import ResponseError

from redis_tasks import BrokerUnavailable, send
from redis_tasks.broker.connection.client import NotSent
from redis_tasks.broker.connection.replicas import Replicas
from tests.support.certificates import url_for
from tests.support.faults import READY, TASKS
from tests.support.ports import HOST, NO_REDIS_URL, free_port
from tests.support.project import SnippetError
from tests.support.sources import combine, program

IN_THREADS = """
    from concurrent.futures import ThreadPoolExecutor

    def in_threads(count, each):
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(try_to_send, range(count * each)))
"""


@pytest.mark.parametrize(
    "url",
    [
        "redis://{}/0",
        "rediss://{}/0",
        "redis+sentinel://{}/jobs",
        "redis+cluster://{}",
        NO_REDIS_URL,
    ],
)
def test_a_refused_send_fails_within_a_second(project, url, record_property):
    app = project(TASKS, URL=url.format(f"{HOST}:{free_port()}"))
    error, seconds = app.run("try_to_send(1)")
    record_property("seconds", seconds)
    assert error.startswith("Redis at ") and "may have been sent" not in error
    assert len(error) < 300
    assert seconds < 1


@pytest.mark.parametrize("connected", [True, False], ids=["connected", "first send"])
def test_a_send_to_a_silent_redis_fails_within_send_timeout(
    project, relay, connected, record_property
):
    app = project(TASKS, URL=relay.url)
    if connected:
        app.run("work.delay('before')")
    relay.silence(new=True)
    error, seconds = app.run("try_to_send(1)")
    record_property("seconds", seconds)
    assert "may have been sent" in error
    assert seconds < 5
    relay.restore()
    assert app.run("try_to_send(2)")[0] is None


@pytest.mark.parametrize(("kind", "path"), [("sentinel", "jobs"), ("cluster", "")])
def test_send_timeout_holds_when_every_address_is_silent(project, start_redis, kind, path):
    servers = [start_redis() for _ in range(5)]
    for server in servers:
        server.process.signal(signal.SIGSTOP)
    app = project(TASKS, URL=url_for(kind, servers, path), SEND_TIMEOUT=2)
    error, seconds = app.run("try_to_send(1)")
    assert error and seconds < 2


def test_more_threads_than_connections_all_fail_within_send_timeout(project, relay):
    app = project(combine(TASKS, IN_THREADS), URL=relay.url)
    app.run("work.delay('before')")
    relay.silence(new=True)
    outcomes = app.run("in_threads(50, 1)")
    assert all(error and seconds < 5 for error, seconds in outcomes), outcomes


def test_many_threads_share_few_connections_and_send_each_job_once(project, redis_server, relay):
    app = project(combine(TASKS, IN_THREADS), URL=relay.url)
    assert not any(error for error, _ in app.run("in_threads(50, 20)"))
    assert redis_server.client.llen(READY) == 1000
    assert relay.connections_accepted <= 16


def test_threads_that_send_first_at_the_same_moment_share_one_pool(project, relay):
    app = project(combine(TASKS, IN_THREADS), URL=relay.url)
    app.run("""
        build = redis_tasks.broker.RedisBroker.__init__
        redis_tasks.broker.RedisBroker.__init__ = lambda *given: time.sleep(0.1) or build(*given)
    """)
    assert not any(error for error, _ in app.run("in_threads(50, 1)"))
    assert relay.connections_accepted <= 16


def test_the_first_send_after_idle_connections_died_succeeds(project, redis_server, relay):
    app = project(combine(TASKS, IN_THREADS), URL=relay.url)
    app.run("in_threads(16, 5)")
    for fault in (relay.reset, relay.silence):
        fault()
        assert not any(error for error, _ in app.run("in_threads(16, 5)"))
    assert redis_server.client.llen(READY) == 240


def test_a_bulk_send_that_fails_says_how_far_it_got(project, redis_server):
    app = project()
    redis_server.client.set("{rt:broken}:ready", "a string")
    with pytest.raises(SnippetError, match=r"WRONGTYPE.* 2 of 3 jobs were sent"):
        app.run("enqueue_many([*map(work.prepare, (1, 2)), work.using(queue='broken').prepare(3)])")


def test_a_wrong_password_fails_a_send_without_showing(project, start_redis):
    server = start_redis(requirepass="s3cret")
    app = project(TASKS, URL=server.url.replace("s3cret", "s3cret-not"))
    error, _ = app.run("try_to_send(1)")
    assert "password" in error and "s3cret" not in error
    assert server.client.info("stats")["total_connections_received"] == 2, "it isn't retried"


def test_forks_of_a_process_that_has_sent_share_no_id_or_connection(project, front_end):
    app = project("", front_end)
    app.run(program(__file__, "sending_forks"))
    app.burst()
    assert len(set(app.ledger.keys("id"))) == 300
    assert app.ledger.count("end") == len(set(app.ledger.keys("end"))) == 300


def test_a_job_may_fork_and_send_from_the_fork(project):
    source = """
        @task
        def forking():
            work.delay("before")
            if not os.fork():
                work.delay("fork")
                os._exit(0)
            os.wait()
            work.delay("after")
    """
    app = project(source)
    app.run("forking.delay()")
    app.burst("-t", 1)
    assert app.ledger.keys("end") == ["before", "fork", "after"]


@pytest.mark.parametrize("error", [NotSent("refused"), ResponseError("CLUSTERDOWN")])
def test_a_failure_after_redis_has_the_job_says_so(connect, redis_server, error):
    connect(redis_server.url, wait_replicas=1)
    failing = mock.patch.object(Replicas, "confirm", side_effect=error)
    with failing, pytest.raises(BrokerUnavailable, match="may have been sent"):
        send("shop.tasks.work", {})
    assert redis_server.client.llen(READY) == 1
