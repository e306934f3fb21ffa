"""Stops a worker in the middle of a job, as a deploy does, and shows that the job runs once.

Starts a Redis, the Django shop and a worker, all on free ports and in a temporary directory.
"""

import contextlib
import http.client
import json
import os
import shutil
import signal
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


class DemoFailed(Exception):
    pass


def check(condition, expectation):
    if not condition:
        raise DemoFailed(f"expected {expectation}")


def wait_for(condition, expectation):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        check(time.monotonic() < deadline, f"{expectation} within {PATIENCE} s")
        time.sleep(0.05)
    return value


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Demo(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = Path(directory)
        self.redis_port, self.web_port = free_ports(2)
        self.env = os.environ | {
            "DJANGO_SETTINGS_MODULE": "config.settings",
            "REDIS_TASKS_URL": f"redis://{HOST}:{self.redis_port}/0",
            "SHOP_DATA_DIR": directory,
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

    def start_servers(self):
        port = str(self.redis_port)
        if shutil.which("redis-server"):
            print(f"1. Starting redis-server on port {port}.")
            self.start("redis", "redis-server", "--bind", HOST, "--port", port, "--save", "")
        else:
            print(f"1. No redis-server on PATH: starting fakeredis's TCP server on port {port}.")
            self.start("redis", sys.executable, "-c", FAKE_REDIS, HOST, port)
        wait_for(lambda: is_listening(self.redis_port), "Redis to listen")

        print(f"2. Starting the Django shop on port {self.web_port}, and `manage.py runworker`.")
        self.manage("migrate", "migrate")
        self.start("web", *MANAGE, "runserver", "--noreload", f"{HOST}:{self.web_port}")
        self.worker = self.start("worker", *MANAGE, "runworker")
        wait_for(lambda: is_listening(self.web_port), "the shop to listen")
        wait_for(lambda: "worker ready" in self.log("worker"), "the worker to be ready")

    def place_order(self):
        print("3. POST /orders/ calls send_welcome.delay(), and the worker writes this mail:")
        self.call("POST", "/orders/", email="ada@example.com", product="teapot", cents=2400)
        mail = wait_for(
            lambda: "".join(path.read_text() for path in self.directory.glob("mail/*")), "a mail"
        )
        show(line for line in mail.splitlines() if line.startswith(("To:", "Subject:")))

    def stop_in_mid_job(self):
        print("4. POST /reports/ calls build_report.delay(). In mid-job the worker gets SIGTERM:")
        url = self.call("POST", "/reports/")["url"]
        wait_for(lambda: self.call("GET", url)["runs"], "the report to start")
        self.worker.send_signal(signal.SIGTERM)
        check(self.call("GET", url)["sales"] is None, "the report to be unfinished at SIGTERM")
        code = self.worker.wait(PATIENCE)
        show([*self.log("worker").splitlines(), f"(exit code {code})"])
        check(code == 0, "the worker to exit with 0")

        print("5. The next worker (`runworker --burst`) finds nothing to redo:")
        self.manage("next-worker", "runworker", "--burst")
        show(self.manage("status", "tasks", "status").splitlines())
        report = self.call("GET", url)
        show([f"GET {url} -> {json.dumps(report)}"])
        check(report == {"runs": 1, "sales": {"teapot": 2400}}, "one run and a whole report")
        print("The job finished, and it ran once.")


def show(lines):
    print("", *(f"     {line}" for line in lines), "", sep="\n")


def main():
    with tempfile.TemporaryDirectory(prefix="demo-") as directory, Demo(directory) as demo:
        try:
            demo.start_servers()
            demo.place_order()
            demo.stop_in_mid_job()
        except (DemoFailed, OSError, subprocess.TimeoutExpired) as failure:
            for log in sorted(demo.directory.glob("*.log")):
                print(f"--- {log.name}\n{log.read_text()}", file=sys.stderr)
            sys.exit(f"The demo failed: {failure}")


if __name__ == "__main__":
    main()
