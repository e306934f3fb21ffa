"""Views send from real web servers, over few connections, and `adelay` leaves the loop free."""

import socket
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from redis_tasks.broker.connection.pool import MAX_CLIENTS
from tests.support.outbox import sent
from tests.support.ports import HOST
from tests.support.processes import MissingProgram
from tests.support.sources import combine, program
from tests.support.waiting import PATIENCE, wait_until

DJANGO = program(__file__, "django_views")
FLASK = program(__file__, "flask_views")
SEND_AT_IMPORT = "\n    work.using(queue='boot').delay(0)"  # a connection for a fork to inherit
THREADS = "gunicorn web:wsgi --bind fd://{fd} --workers 2 --preload --threads 32"
# This worker drops a connection whose first request it hasn't read within --keep-alive.
GEVENT = "gunicorn web:wsgi --bind fd://{fd} --workers 2 --worker-class gevent --keep-alive 60"
UVICORN = "uvicorn web:asgi --fd {fd} --lifespan off"
# uWSGI forks without running Python's at-fork hooks. By default it would drop a client that takes
# 4 s to send its request, as one of the test's threads may on a busy machine.
UWSGI = (
    "uwsgi --http-socket fd://{fd} --module web:wsgi --need-app --master --processes 4"
    " --socket-timeout 120"
)


def command_line(command):
    program, *arguments = command.split()
    if program != "uwsgi":
        return [sys.executable, "-m", program, *arguments]
    path = Path(sysconfig.get_path("scripts"), program)
    if not path.exists():
        raise MissingProgram("uWSGI isn't installed: `make test EXTRAS=dev+stacks`")
    return [path, "--virtualenv", sys.prefix, *arguments]


@pytest.fixture
def serve(project):
    """`serve(framework, command)` returns an app whose `get(path)` calls a view."""

    def start(framework, command, config="", at_import="", migrate=False, **settings):
        config = f"ROOT_URLCONF = 'web'\nALLOWED_HOSTS = ['*']\n{config}"
        files = {"web.py": combine({"django": DJANGO, "flask": FLASK}[framework], at_import)}
        app = project("", framework, config=config, files=files, **settings)
        if migrate:
            app.manage("migrate", "--skip-checks")
        with socket.create_server((HOST, 0), backlog=128) as listener:
            words = command_line(command.format(fd=listener.fileno()))
            home = {"HOME": str(app.directory)}  # gunicorn puts a socket there
            app.web = app.start("web", words, pass_fds=[listener.fileno()], env=home)
            base = f"http://{HOST}:{listener.getsockname()[1]}"

        def get(path):
            with build_opener(ProxyHandler({})).open(base + path, timeout=PATIENCE) as response:
                return response.read().decode()

        app.get = get
        return app

    return start


def call_at_once(app, paths):
    with ThreadPoolExecutor(48) as threads:
        return list(threads.map(app.get, paths))


@pytest.mark.parametrize(
    ("framework", "command", "views", "forks"),
    [
        ("django", THREADS, ["plain", "awaited"], 2),
        ("django", GEVENT, ["plain"], 2),
        ("django", UVICORN, ["plain", "awaited"], 1),
        ("flask", THREADS, ["plain", "awaited"], 2),
        ("flask", GEVENT, ["plain"], 2),
        ("flask", f"{GEVENT} --preload", ["plain"], 2),
    ],
    ids=["django-threads", "django-gevent", "uvicorn", "flask-threads", "flask-gevent", "preload"],
)
def test_each_request_sends_one_job(serve, redis_server, framework, command, views, forks):
    at_import = SEND_AT_IMPORT if "--preload" in command else ""
    app = serve(framework, command, at_import=at_import, SEND_TIMEOUT=60)
    app.get("/plain/0")
    redis_server.client.client_pause(300)  # the requests pile up
    ids = call_at_once(app, [f"/{views[key % len(views)]}/{key}" for key in range(1, 150)])
    assert sorted(sent(redis_server)) == list(range(150))
    assert len(set(ids)) == 149
    senders = redis_server.client.keys("{rt:default}:sent:*")
    connections = redis_server.client.info("clients")["connected_clients"]
    assert 1 < len(senders) <= forks * MAX_CLIENTS
    assert connections <= forks * MAX_CLIENTS + 2  # this test's own, and the one before the fork


@pytest.mark.parametrize("framework", ["django", "flask"])
@pytest.mark.parametrize(
    ("flags", "imports"),
    [
        ("", 1),
        ("--threads 4", 1),
        ("--lazy-apps", 4),
        ("--max-requests 20 --min-worker-lifetime 0", 1),
    ],
    ids=["prefork", "threads", "lazy-apps", "respawned"],
)
def test_each_request_to_uwsgi_sends_a_job_of_its_own(
    serve, redis_server, framework, flags, imports
):
    app = serve(framework, f"{UWSGI} {flags}", at_import=SEND_AT_IMPORT, SEND_TIMEOUT=60)
    wait_until(lambda: len(sent(redis_server, "boot")) == imports, "the app to be imported")
    redis_server.client.client_pause(300)  # the requests pile up, and reach every process
    ids = call_at_once(app, [f"/plain/{key}" for key in range(200)])
    assert sorted(sent(redis_server)) == list(range(200))
    assert len(set(ids)) == 200
    assert len(redis_server.client.keys("{rt:default}:sent:*")) > 1
    if "--max-requests" in flags:
        app.web.wait_for_output("Respawned uWSGI worker")


@pytest.mark.parametrize(
    "command",
    [THREADS, GEVENT, UVICORN, f"{UWSGI} --threads 8"],
    ids=["threads", "gevent", "asgi", "uwsgi"],
)
def test_each_request_follows_its_own_transaction(serve, postgres, redis_server, command):
    config = f"DATABASES = {{'default': {postgres.create_database()!r}}}"
    app = serve("django", command, config, migrate=True)
    call_at_once(app, [f"/{view}/{key}" for key in range(30) for view in ("atomic", "plain")])
    assert sorted(sent(redis_server)) == sorted([*range(30), *range(0, 30, 2)])


def test_the_loop_serves_others_while_adelay_waits_for_redis(serve, redis_server):
    app = serve("django", UVICORN, SEND_TIMEOUT=120)
    app.get("/awaited/0")
    with ThreadPoolExecutor() as threads:
        redis_server.client.client_pause(int(PATIENCE * 2000), all=False)
        waiting = threads.submit(app.get, "/awaited/1")
        wait_until(lambda: redis_server.client.info("clients")["blocked_clients"])
        app.get("/ping/0")
        assert not waiting.done()
        redis_server.client.client_unpause()
        waiting.result()
    assert sent(redis_server) == [0, 1]
