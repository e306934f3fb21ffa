"""Runs the Django shop and a Redis of its own, on free ports and in a temporary directory."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.parse
from pathlib import Path

HOST = "127.0.0.1"
MANAGE = [sys.executable, str(Path(__file__).resolve().parent / "django_shop" / "manage.py")]
PATIENCE = 60
FAKE_REDIS = """
import sys, fakeredis
fakeredis.TcpFakeServer((sys.argv[1], int(sys.argv[2]))).serve_forever()
"""


class Failed(Exception):
    pass


def check(condition, expectation):
    if not condition:
        raise Failed(f"expected {expectation}")


def wait_for(condition, expectation):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        check(time.monotonic() < deadline, f"{expectation} within {PATIENCE} s")
        time.sleep(0.05)
    return value


def reserve_port():
    """Return a socket that holds a free port, so that no other program is given that port."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((HOST, 0))
    return holder


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Stage(contextlib.ExitStack):
    """Runs the example's processes. On exit it ends them, and prints their logs after a failure."""

    def __init__(self, settings="config.settings"):
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="shop-")))
        self.push(self._explain)
        holders = [self.enter_context(reserve_port()) for _ in range(2)]
        self.redis_port, self.web_port = (each.getsockname()[1] for each in holders)
        if sys.platform != "linux":  # only Linux lets a server listen on a port that is held
            for holder in holders:
                holder.close()
        self.env = os.environ | {
            "DJANGO_SETTINGS_MODULE": settings,
            "REDIS_TASKS_URL": f"redis://{HOST}:{self.redis_port}/0",
            "SHOP_DATA_DIR": str(self.directory),
        }

    def start(self, name, *command):
        with open(self.directory / f"{name}.log", "w") as log:
            process = subprocess.Popen(
                command, cwd=self.directory, env=self.env, stdout=log, stderr=log
            )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def manage(self, name, *arguments):
        check(self.start(name, *MANAGE, *arguments).wait(PATIENCE) == 0, f"{name} to succeed")
        return self.log(name)

    def call(self, method, path, **form):
        with contextlib.closing(http.client.HTTPConnection(HOST, self.web_port, PATIENCE)) as web:
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            web.request(method, path, urllib.parse.urlencode(form), headers)
            response = web.getresponse()
            check(response.status < 300, f"{method} {path} to succeed, not {response.status}")
            return json.load(response)

    def start_redis(self):
        port = str(self.redis_port)
        if shutil.which("redis-server"):
            print(f"1. Starting redis-server on port {port}.")
            self.start("redis", "redis-server", "--bind", HOST, "--port", port, "--save", "")
        else:
            print(f"1. No redis-server on PATH: starting fakeredis's TCP server on port {port}.")
            self.start("redis", sys.executable, "-c", FAKE_REDIS, HOST, port)
        wait_for(lambda: is_listening(self.redis_port), "Redis to listen")

    def start_shop(self, *worker_flags):
        """Start the web server and a worker, and return the worker's process."""
        print(f"2. Starting the Django shop on port {self.web_port}, and `manage.py runworker`.")
        self.manage("migrate", "migrate")
        self.start("web", *MANAGE, "runserver", "--noreload", f"{HOST}:{self.web_port}")
        worker = self.start("worker", *MANAGE, "runworker", *worker_flags)
        wait_for(lambda: is_listening(self.web_port), "the shop to listen")
        wait_for(lambda: "worker ready" in self.log("worker"), "the worker to be ready")
        return worker

    def _explain(self, kind, failure, traceback):
        if isinstance(failure, Failed | OSError | subprocess.TimeoutExpired):
            for log in sorted(self.directory.glob("*.log")):
                print(f"--- {log.name}\n{log.read_text()[-5000:]}", file=sys.stderr)
            sys.exit(f"Failed: {failure}")
