"""A password that rotates, given by `?credential_provider=`, on each kind of deployment."""

import pytest

from tests.support.cluster import Cluster
from tests.support.faults import TASKS, assert_runs, refusal_to_start
from tests.support.sentinel import SentinelGroup
from tests.support.sources import program
from tests.support.waiting import wait_until

VAULT = program(__file__, "vault")
USER = "tasks on >first-secret ~* +@all"


def store(app, text):
    app.write("login.new", text)
    (app.directory / "login.new").replace(app.directory / "login.json")


def create(project, url, name="Provider", front_end="plain", login='["tasks", "first-secret"]'):
    url += f"{'&' if '?' in url else '?'}credential_provider=vault.{name}"
    app = project(TASKS, front_end, URL=url, files={"vault.py": VAULT})
    store(app, login)
    return app


def cut_connections(servers):
    for server in servers:
        server.client.execute_command("CLIENT", "KILL", "USER", "tasks")


def rotate(app, servers, old, new):
    """Replace the password, and close the connections that logged in with the old one."""
    for server in servers:
        server.client.execute_command("ACL", "SETUSER", "tasks", f">{new}")
    store(app, f'["tasks", "{new}"]')
    for server in servers:
        server.client.execute_command("ACL", "SETUSER", "tasks", f"<{old}")
    cut_connections(servers)


def deploy(start_redis, kind):
    """Returns the URL and the data servers."""
    if kind == "single":
        server = start_redis(user=USER)
        return server.url, [server]
    if kind == "sentinel":  # the Sentinels don't know the user, so they would refuse its login
        group = SentinelGroup(start_redis, user=USER)
        return group.url, [group.primary, *group.replicas]
    cluster = Cluster(start_redis, user=USER)
    for shard in cluster.shards:  # a lookup that doesn't log in must fail
        shard.client.execute_command("ACL", "SETUSER", "default", "-cluster")
    return cluster.url, cluster.shards


@pytest.mark.parametrize(
    ("kind", "name", "front_end"),
    [
        ("single", "Provider", "plain"),
        ("single", "provider", "django"),
        ("single", "Provider", "flask"),
        ("sentinel", "provider", "plain"),
        ("cluster", "Provider", "plain"),
    ],
)
def test_senders_workers_and_verbs_follow_a_rotation(project, start_redis, kind, name, front_end):
    url, servers = deploy(start_redis, kind)
    app = create(project, url, name, front_end)
    worker = app.worker()
    first = assert_runs(app, "before")
    rotate(app, servers, "first-secret", "second-secret")
    assert assert_runs(app, "after").pid == first.pid
    rotate(app, servers, "second-secret", "third-secret")
    assert assert_runs(app, "again", queue="other").pid == first.pid
    app.wait_for_counts(ready=0, running=0, dead=0)
    assert worker.stop() == 0
    assert "-secret" not in worker.output
    for server in servers:
        users = {
            client["user"] for client in server.client.client_list() if "eval" in client["cmd"]
        }
        assert "default" not in users


def test_a_provider_may_give_only_a_password(project, start_redis):
    server = start_redis(requirepass="first-secret")
    app = create(project, server.url.replace(":first-secret@", ""), login='["first-secret"]')
    app.worker()
    assert_runs(app)


@pytest.mark.parametrize("trouble", ["sealed: first-secret", '["tasks", "stale-secret"]'])
def test_a_provider_that_fails_for_a_while_is_an_outage(project, start_redis, trouble):
    server = start_redis(user=USER)
    app = create(project, server.url)
    worker = app.worker()
    assert_runs(app, "before")
    store(app, trouble)
    cut_connections([server])
    said = "credential_provider raised RuntimeError" if "sealed" in trouble else "invalid username"
    error, _ = app.run("try_to_send('refused')")
    assert said in error
    wait_until(lambda: said in worker.output, "the worker to say why it can't connect")
    store(app, '["tasks", "first-secret"]')
    assert_runs(app, "after")
    assert worker.stop() == 0
    assert "-secret" not in error + worker.output


def test_a_provider_that_returns_the_wrong_thing_is_named(project, start_redis):
    app = create(project, start_redis(user=USER).url, login='"first-secret"')
    for message in (app.run("try_to_send(1)")[0], refusal_to_start(app)):
        assert "must return (password,) or (username, password)" in message
        assert "first-secret" not in message
