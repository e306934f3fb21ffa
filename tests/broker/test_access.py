"""TLS, unix sockets, and a user with few rights, on each kind of deployment."""

import json
import tempfile

import pytest

from tests.support.certificates import Certificate, tls_config, url_for
from tests.support.cluster import Cluster, queue_slot
from tests.support.faults import (
    TASKS,
    assert_runs,
    documented_user,
    load,
    refusal_to_start,
    wait_for_dead,
)
from tests.support.sentinel import SentinelGroup
from tests.support.waiting import wait_until

KINDS = ["single", "sentinel", "cluster"]
WITHOUT_INFO = "tasks on >PASSWORD ~{rt* +@all -@admin -@dangerous"

FAILING = """
    @task(retries=1, backoff=0.01)
    def failing():
        raise ValueError("out of stock")
"""


def deploy(start_redis, kind, certificate=None, **config):
    """Returns the URL, and the server that holds the default queue."""
    if kind == "single":
        server = start_redis(**tls_config(certificate), **config)
        return url_for("", [server], "0", certificate), server
    if kind == "sentinel":
        group = SentinelGroup(start_redis, certificate=certificate, **config)
        return group.url, group.primary
    cluster = Cluster(start_redis, certificate=certificate, **config)
    return cluster.url, cluster.first_owner(queue_slot("default"))


def assert_everything_works(app, server):
    worker = app.worker()
    app.run("failing.delay(); work.using(countdown=0.1).delay('delayed')")
    assert_runs(app, queue="other")
    app.ledger.wait_for("end", "delayed")
    assert len(wait_for_dead(app, server)) == 1
    assert worker.stop() == 0
    assert "will keep trying" not in worker.stderr
    app.verb("retry", "--all")
    assert app.counts()["ready"] == 1


@pytest.mark.parametrize("kind", KINDS)
def test_every_connection_honours_the_tls_options(project, start_redis, tmp_path, kind):
    url, server = deploy(start_redis, kind, Certificate(tmp_path))
    assert_everything_works(project(FAILING, URL=url), server)


@pytest.mark.parametrize("kind", KINDS)
def test_the_certificate_and_its_name_are_verified_unless_turned_off(
    project, start_redis, tmp_path, kind
):
    certificate = Certificate(tmp_path, name="DNS:another-name.invalid")
    url, _ = deploy(start_redis, kind, certificate)
    without_authority = url.replace(certificate.query, certificate.identity)

    def error(url):
        return project(TASKS, URL=url).run("try_to_send(1)")[0]

    assert "CERTIFICATE_VERIFY_FAILED" in error(without_authority)
    assert "mismatch" in error(url)
    assert error(f"{url}&ssl_check_hostname=false&ssl_min_version=772") is None
    assert error(f"{without_authority}&ssl_cert_reqs=none") is None


def test_a_worker_names_a_certificate_that_it_cannot_verify_or_find(project, start_redis, tmp_path):
    certificate = Certificate(tmp_path)
    url, _ = deploy(start_redis, "single", certificate)
    line = refusal_to_start(project(URL=url.replace(certificate.query, certificate.identity)))
    assert "CERTIFICATE_VERIFY_FAILED" in line
    certificate.key.unlink()
    assert "key.pem" in refusal_to_start(project(URL=url))


def test_the_minimum_tls_version_is_honoured(project, start_redis, tmp_path):
    url, _ = deploy(start_redis, "single", Certificate(tmp_path), tls_protocols="TLSv1.2")
    assert project(TASKS, URL=url).run("try_to_send(1)")[0] is None
    assert "SSL" in project(TASKS, URL=f"{url}&ssl_min_version=772").run("try_to_send(1)")[0]


def test_a_unix_socket_with_a_password_and_a_database(project, start_redis):
    with tempfile.TemporaryDirectory() as directory:  # a socket's path must be short
        server = start_redis(unixsocket=f"{directory}/redis.sock", requirepass="s3cret")
        app = project(URL=f"unix://:s3cret@{directory}/redis.sock?db=3")
        worker = app.worker()
        assert_runs(app, "before")
        assert list(server.client.info("keyspace")) == ["db3"]
        server.restart()
        assert_runs(app, "after")
        assert worker.stop() == 0


def test_options_in_the_url_cannot_undo_a_promise(project, redis_server, relay):
    options = "socket_timeout=600&retry_on_timeout=true&decode_responses=False&protocol=3"
    app = project(URL=f"{relay.url}?{options}&health_check_interval=1&max_connections=1", LEASE=2)
    app.worker()
    assert_runs(app, "before")
    relay.silence()
    assert_runs(app, "after")


@pytest.mark.parametrize("kind", KINDS)
def test_the_documented_acl_user_can_do_everything(project, start_redis, kind):
    url, server = deploy(start_redis, kind, user=documented_user())
    app = project(FAILING, URL=url.replace("://", "://tasks:PASSWORD@"))
    assert_everything_works(app, server)


@pytest.mark.parametrize("kind", KINDS)
def test_a_user_without_admin_or_dangerous_commands_is_enough(project, start_redis, kind):
    user = WITHOUT_INFO
    if kind == "cluster" and start_redis().client.info()["redis_version"].startswith("6."):
        user += " +cluster|slots"  # Redis 6.2 counts every CLUSTER command as an admin's
    url, server = deploy(start_redis, kind, user=user)
    app = project(FAILING, URL=url.replace("://", "://tasks:PASSWORD@"))
    assert_everything_works(app, server)


def test_without_info_a_failover_still_loses_no_job(project, start_redis):
    group = SentinelGroup(start_redis, user=WITHOUT_INFO)
    app = project(TASKS, URL=group.url.replace("://", "://tasks:PASSWORD@"))
    worker = app.worker()
    assert "can't check" in worker.stderr, "it says that the eviction policy is unknown"
    with load(app):
        group.force_failover()
        group.wait_for_primary(group.replicas[0])


def test_a_user_who_may_not_run_scripts_is_told_at_start_up(project, start_redis):
    url, _ = deploy(start_redis, "single", user=f"{WITHOUT_INFO} -@scripting")
    assert "evalsha" in refusal_to_start(project(URL=url.replace("://", "://tasks:PASSWORD@")))


@pytest.mark.parametrize(
    "denial", [{"user": f"{WITHOUT_INFO} -wait"}, {"rename_command": 'WAIT ""'}]
)
def test_a_server_that_denies_wait_takes_unconfirmed_sends(project, start_redis, denial):
    primary = start_redis(repl_diskless_sync_delay=0, **denial)
    start_redis(replicaof=f"127.0.0.1 {primary.port}")
    wait_until(lambda: primary.client.info().get("slave0", {}).get("state") == "online")
    url = primary.url.replace("://", "://tasks:PASSWORD@") if "user" in denial else primary.url
    app = project("", "flask", URL=url, WAIT_REPLICAS=1)
    app.run("work.delay(1); work.delay(2)")
    assert app.counts()["ready"] == 2
    findings = json.loads(app.verb("doctor", "--json", check=False).stdout)
    [replicas] = [finding for finding in findings if finding["check"] == "replicas"]
    assert replicas["level"] == "warning" and "unconfirmed" in replicas["message"]
