"""Runs one contender in one case: its servers, sender and worker, and the marks its jobs write."""

import json
import os
import shlex
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import redis

from benchmarks import servers
from benchmarks.contenders import DJANGO, HERE, Contender
from benchmarks.processes import BenchmarkError, Process, running

Figures = dict[str, float]
MARKS_PER_TRIAL = 200


@dataclass(frozen=True)
class Case:
    name: str
    measure: "Callable[[Trial], Figures]"
    jobs: int = 0  # the job count for this library; 0 leaves the number to the contender
    peer_jobs: int = 0
    body: str = "noop"  # a function in apps/work.py
    feature: str = ""  # tells the apps which options and which way of sending to use
    payload: int = 5  # the length of a job's text, or the mean number of lines in its order
    realistic: bool = False  # jobs take the orders of apps/orders.py, and are sent one at a time
    growth: int = 1  # multiplies the length of a chain and the size of a group
    commands: tuple[str, ...] = ()  # the command lines that apps/commands.py times
    shards: int = 0  # the size of the Cluster in `measures.drain_cluster`
    threads: int = 0  # 0 leaves the number to the contender
    processes: int = 0  # 0 leaves the number to the contender
    queues: int = 20  # the feature "queues" spreads its jobs over this many
    exact: bool = False  # the job count is never scaled, and every job writes a mark
    quiet: bool = True
    relay_delay: float | None = None  # None connects straight to Redis
    postgres: bool = False  # the case needs PostgreSQL rather than SQLite
    conn_max_age: int = 0  # Django's setting, which is the same for every contender
    once: bool = False  # the case takes too long to repeat


class Lab(ExitStack):
    """The servers and the folder that the trials of one benchmark share."""

    def __init__(self, scale: float = 1) -> None:
        super().__init__()
        self.scale = scale
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.port = self.enter_context(servers.redis_server(self.folder))
        self.redis = self.enter_context(redis.Redis(servers.HOST, self.port, socket_timeout=60))
        self.redis_version: str = self.redis.info("server")["redis_version"]
        self._migrated: set[str] = set()

    @cached_property
    def database(self) -> dict[str, Any]:
        if programs := servers.postgres_programs():
            return self.enter_context(servers.postgres_server(programs))
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self.folder / "db.sqlite3")}

    @cached_property
    def http_port(self) -> int:
        return self.enter_context(servers.slow_http_server(self.folder))

    def measure(self, case: Case, contender: Contender) -> Figures:
        if case.postgres and not servers.postgres_programs():
            raise BenchmarkError("PostgreSQL is not installed")
        if contender.framework == "django":
            self._migrate(case, contender)
        elif case.postgres:  # Flask reads a table that Django makes
            self._migrate(case, DJANGO)
        with self._relay(case) as relay:
            self.redis.flushall()
            return case.measure(Trial(self, case, contender, relay))

    def redis_cpu(self) -> float:
        """Return the microseconds of CPU time that Redis has used since it started."""
        return servers.cpu_time(self.redis)

    def _migrate(self, case: Case, contender: Contender) -> None:
        app = contender.app or contender.library
        if app not in self._migrated:
            Trial(self, case, contender, None).send("migrate")
            self._migrated.add(app)

    @contextmanager
    def _relay(self, case: Case) -> Iterator[servers.Relay | None]:
        if case.relay_delay is None:
            yield None
        else:
            with closing(servers.Relay(self.port, case.relay_delay)) as relay:
                yield relay


class Trial:
    def __init__(
        self, lab: Lab, case: Case, contender: Contender, relay: servers.Relay | None
    ) -> None:
        self.lab, self.case, self.contender, self.relay = lab, case, contender, relay
        self.jobs = (case.jobs if contender.ours else case.peer_jobs) or contender.jobs
        if self.jobs > MARKS_PER_TRIAL and not case.exact:
            # The count is rounded to a whole number of marks, chains and groups.
            self.jobs = max(1, round(self.jobs * lab.scale / MARKS_PER_TRIAL)) * MARKS_PER_TRIAL
        self.stride = 1 if case.exact else max(1, self.jobs // MARKS_PER_TRIAL)
        self.processes = case.processes or contender.processes
        self.cluster_url = ""  # if it is set, the trial uses this instead of the lab's Redis
        self._marks = lab.folder / "marks"
        self._marks.write_bytes(b"")

    def send(self, action: str, *, direct: bool = False, worker: Process | None = None) -> Figures:
        """Run an action of apps/sender.py to its end. `direct` bypasses the relay."""
        with self._start("sender", f"python sender.py {action}", direct=direct) as sender:
            (worker or sender).wait_until(lambda: sender.poll() is not None)
            if sender.returncode:
                raise sender.failure("failed")
        return json.loads(sender.log.read_text().splitlines()[-1]) or {}

    def worker(self) -> AbstractContextManager[Process]:
        case, contender = self.case, self.contender
        command = contender.worker.format(
            threads=case.threads or contender.threads, processes=self.processes, url=self._url()
        )
        # A worker with no flag for processes is started several times.
        copies = 1 if "{processes}" in contender.worker else self.processes
        return self._start(
            "worker", f"{command} {contender.quiet if case.quiet else ''}", copies=copies
        )

    def marks(self, worker: Process, count: int) -> list[int]:
        """Wait for this many marks and return them. Each stands for `stride` finished jobs."""
        worker.wait_until(lambda: self._marks.read_bytes().count(b"\n") >= count)
        return [int(line) for line in self._marks.read_bytes().split()[:count]]

    def _url(self, direct: bool = False) -> str:
        port = self.relay.port if self.relay and not direct else self.lab.port
        return self.cluster_url or servers.redis_url(port)

    def _start(
        self, role: str, command: str, direct: bool = False, copies: int = 1
    ) -> AbstractContextManager[Process]:
        contender = self.contender
        settings = {
            "app": contender.app or f"{contender.library}_app",
            "ours": contender.ours,
            "framework": contender.framework,
            "url": self._url(direct),
            "marks": str(self._marks),
            "jobs": self.jobs,
            "stride": self.stride,
            "body": self.case.body,
            "feature": self.case.feature,
            "payload": self.case.payload,
            "realistic": self.case.realistic,
            "growth": self.case.growth,
            "commands": self.case.commands,
            "queues": self.case.queues,
            "database": None,
        }
        if contender.framework == "django" or self.case.postgres:
            settings["database"] = self.lab.database | {"CONN_MAX_AGE": self.case.conn_max_age}
        if self.case.body == "order":
            settings["http"] = [servers.HOST, self.lab.http_port]
        # Drop variables such as PYTHONUNBUFFERED, which would change the figures.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "DJANGO"))}
        if contender.framework == "django":
            env["DJANGO_SETTINGS_MODULE"] = "django_site"
        env |= contender.env | {
            "BENCH_CASE": json.dumps(settings),
            "PYTHONPATH": str(HERE / "apps"),
            "REDIS_TASKS_URL": self._url(direct),
        }
        program, *arguments = shlex.split(command)
        shell = ["sh", "-c", '"$@" & ' * copies + "wait", "sh"] if copies > 1 else []
        return running(
            [*shell, contender.python.with_name(program), *arguments],
            self.lab.folder / f"{role}.log",
            signal.SIGTERM if contender.ours else signal.SIGKILL,  # some peers take seconds to stop
            cwd=HERE / "apps",
            env=env,
        )
