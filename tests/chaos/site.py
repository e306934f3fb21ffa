"""Redis, an app, and its workers. Each client reaches Redis through its own relay."""

import contextlib
import threading
import time

from tests.chaos.audit import Spell
from tests.chaos.stores import STORES
from tests.support.processes import Processes
from tests.support.project import Project
from tests.support.redis_server import RedisServer
from tests.support.relay import Relay
from tests.support.waiting import wait_until

SHAPES = (["-t", "8"], ["-p", "2", "-t", "4"], ["-t", "1"], ["-t", "16"])

_SOURCE = """
    from tests.chaos import sabotage
    from tests.chaos.load import Sender

    sabotage.apply({sabotage!r})
"""
_CONFIG = """
    import os
    REDIS_TASKS["URL"] = os.environ["REDIS_TASKS_URL"]
"""


class Target:
    """Something that suffers one fault at a time."""

    def __init__(self, site, relay=None):
        self.site, self.relay = site, relay
        self.busy = threading.Lock()

    @property
    def url(self):
        return self.relay.reroute(self.site.store.url)


class Seat(Target):
    """A place for one worker, which is refilled as a process manager would."""

    def __init__(self, site, relay, flags):
        super().__init__(site, relay)
        self._flags = flags
        self.worker = None

    def fill(self):
        def start():
            with self.site.starting:
                env = {"REDIS_TASKS_URL": self.url}
                worker = self.site.app.worker(*self._flags, "-l", "warning", wait=False, env=env)
            wait_until(lambda: "worker ready" in worker.stderr or not worker.running, "a worker")
            self.worker = worker
            return worker.running  # it may refuse to start while Redis is away

        wait_until(start, "a worker to start")


class Site(contextlib.ExitStack):
    def __init__(self, directory, trial):
        super().__init__()
        self.lease = trial.lease
        self.starting = threading.Lock()  # `Processes` numbers what it starts
        self.reading = threading.Lock()  # a `Ledger` serves one thread at a time
        self.leaving = []  # the workers that were told to stop
        self.spells = []
        self._directory, self._trial = directory, trial

    def open(self):
        trial = self._trial
        processes = self.enter_context(Processes(self._directory / "processes"))

        def start_redis(**config):
            server = RedisServer(processes, appendonly="yes", **config)
            self.callback(server.client.close)
            return server.start()

        self.store = STORES[trial.topology](start_redis)
        self.redis, self.web = Target(self), Target(self, self._relay())
        self.seats = [Seat(self, self._relay(), flags) for flags in SHAPES[: trial.workers]]
        self.app = Project(
            self._directory / "app",
            processes,
            _SOURCE.format(sabotage=trial.sabotage),
            trial.front_end,
            config=_CONFIG,
            URL=self.store.url,
            LEASE=trial.lease,
        )
        self.callback(self.app.close)
        self.app.env["REDIS_TASKS_URL"] = self.web.url
        if trial.front_end == "django":
            self.app.migrate()
        self.shell = self.app.shell()
        for seat in self.seats:
            seat.fill()

    @contextlib.contextmanager
    def spell(self, pids=None):
        """Tell the audit that these processes are frozen meanwhile, or that Redis fails over."""
        began = time.time()
        yield
        self.spells.append(Spell(began, time.time(), pids))

    def restart(self, server):
        with self.starting:
            server.start()

    def _relay(self):
        return self.enter_context(Relay(*(server.port for server in self.store.servers)))
