'''A small app on disk, with its workers, behind any of the three front ends.

    def test_something(project, front_end):          # without `front_end`: the plain one only
        app = project("""
            @task(retries=1)
            def add(a: int, b: int):
                ledger.record("sum", a + b)
        """, front_end, LEASE=2)
        worker = app.worker("-t", "1")               # returns at "worker ready"
        job_id = app.run("add.delay(1, 2)")
        app.ledger.wait_for("sum", 3)
        assert app.counts()["dead"] == 0
        assert worker.stop() == 0

The source becomes `shop/tasks.py`, after PRELUDE, which has the usual imports and the task `work`.
Keywords in capitals are the `REDIS_TASKS` settings (`URL=relay.url`). `config` is more source for
`config.py`, which is Django's settings module and Flask's config object. `files` adds or replaces
files. Django starts with an unmigrated SQLite database: call `app.migrate()` if you need tables.

Workers are `Process`es (processes.py); `app.ledger` is a `Ledger` (ledger.py).
'''

import contextlib
import json
import os
import socket
import sys
import textwrap
from pathlib import Path

from tests.support import ledger
from tests.support.front_ends import FRONT_ENDS
from tests.support.ports import NO_REDIS_URL
from tests.support.waiting import PATIENCE, wait_until

ROOT = Path(__file__).resolve().parents[2]

PRELUDE = """\
import asyncio, os, signal, sys, threading, time

import redis_tasks
from {package} import task
from redis_tasks import Retry, Snooze, current_job, enqueue_many, send
from tests.support import ledger


@task
def work(key: str | int, seconds: float = 0, gate: str | None = None):
    with ledger.run(key, attempt=current_job().attempt):
        if gate:
            ledger.pass_gate(gate)
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.05))  # in steps, so that an exception can be raised here

"""


def environment(**variables):
    """The environment for a user's process: this checkout, and nothing of pytest's own Django."""
    ours = ("DJANGO_", "FLASK_", "REDIS_TASKS_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return inherited | {"PYTHONPATH": str(ROOT), "REDIS_TASKS_URL": NO_REDIS_URL} | variables


class SnippetError(Exception):
    """A snippet raised an exception, whose class name is `type` and whose text is `message`."""

    def __init__(self, type, message, traceback):
        super().__init__(traceback)
        self.type = type
        self.message = message


class Shell:
    """A process that has loaded the app and runs snippets, which share their variables."""

    def __init__(self, project):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.settimeout(2 * PATIENCE)
            self._channel = ours.makefile("rw")
            command = [sys.executable, "-m", "tests.support.snippets", theirs.fileno()]
            self.process = project.start("shell", command, pass_fds=[theirs.fileno()])
        self.run(textwrap.dedent(project.front_end.boot) + "\nfrom shop.tasks import *")

    def run(self, source):
        """Return the last expression's value, through JSON, with each `Job` as its id."""
        self.begin(source)
        return self.result()

    def begin(self, source):
        """Start a snippet without waiting for it: `result()` does that."""
        print(json.dumps(textwrap.dedent(source)), file=self._channel, flush=True)

    def result(self):
        line = self._channel.readline()
        assert line, f"{self.process.name} died:\n{self.process.output}"
        answer = json.loads(line)
        if "error" in answer:
            raise SnippetError(*answer["error"])
        return answer["value"]

    def close(self):
        with contextlib.suppress(OSError):
            self._channel.close()


class Project:
    def __init__(
        self, directory, processes, source="", front_end="plain", *, config="", files=(), **settings
    ):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.front_end = FRONT_ENDS[front_end]
        self.ledger = ledger.Ledger(self.directory / "ledger")
        self.env = environment(**{ledger.PATH_VARIABLE: str(self.ledger.path)})
        if front_end == "plain":  # its verbs load no app, so this is their only way to the URL
            self.env["REDIS_TASKS_URL"] = settings["URL"]
        self._processes = processes
        self._shells = []
        self._own_shell = None
        parts = [self.front_end.config, f"REDIS_TASKS = {settings!r}", config]
        self.write("config.py", "\n".join(textwrap.dedent(part) for part in parts))
        self.write_tasks(source)
        for name, text in (self.front_end.files | dict(files)).items():
            self.write(name, text)

    def write(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        for stale in path.parent.glob(f"__pycache__/{path.stem}.*"):  # its check is by the second
            stale.unlink()

    def write_tasks(self, source):
        """Deploy new code: processes started from now on see it."""
        prelude = PRELUDE.format(package=self.front_end.package)
        self.write("shop/tasks.py", prelude + textwrap.dedent(source))

    def start(self, kind, command, *, env=(), **options):
        """Start any command in the app's directory and environment."""
        env = self.env | {ledger.WORKER_VARIABLE: self._processes.unique_name(kind)} | dict(env)
        return self._processes.start(kind, command, cwd=self.directory, env=env, **options)

    def worker(self, *flags, wait=True, wrapper=(), env=()):
        """Start a worker, under the command `wrapper` if given, and wait until it is ready."""
        worker = self.start("worker", [*wrapper, *self.front_end.worker, *flags], env=env)
        if wait:
            worker.wait_for_output("worker ready")
        return worker

    def workers(self, count, *flags):
        """Start `count` workers side by side, and wait until all are ready."""
        workers = [self.worker(*flags, wait=False) for _ in range(count)]
        for worker in workers:
            worker.wait_for_output("worker ready", timeout=PATIENCE + 5 * count)
        return workers

    def burst(self, *flags):
        """Run a `--burst` worker to its successful end."""
        return _finish(self.worker("--burst", *flags, wait=False), check=True)

    def verb(self, *arguments, check=True):
        """Run a verb such as `retry --all`, and return the finished process."""
        return _finish(self.start("verb", [*self.front_end.verbs, *arguments]), check)

    def json(self, *arguments):
        return json.loads(self.verb(*arguments, "--json").stdout)

    def counts(self, queue="default"):
        """That queue's entry in `status --json`."""
        return self.json("status")["queues"][queue]

    def wait_for_counts(self, queue="default", **expected):
        """Wait until `counts()` has these values, such as `running=0, dead=1`."""
        wait_until(lambda: expected.items() <= self.counts(queue).items(), f"{queue}: {expected}")

    def manage(self, *arguments, check=True):
        return _finish(self.start("manage", [sys.executable, "manage.py", *arguments]), check)

    def migrate(self, database="default"):
        """Create Django's tables, those of `shop/models.py` too."""
        self.manage("migrate", "--run-syncdb", "--database", database)

    def shell(self):
        """Start another `Shell`, to send from in parallel or to kill."""
        self._shells.append(Shell(self))
        return self._shells[-1]

    def run(self, source):
        """Run a snippet, which sees all of `shop.tasks`, in the app's one long-lived `Shell`."""
        self._own_shell = self._own_shell or self.shell()
        return self._own_shell.run(source)

    def close(self):
        for shell in self._shells:
            shell.close()


def _finish(process, check):
    code = process.wait()
    assert code == 0 or not check, f"{process.command} exited with {code}:\n{process.output}"
    return process
