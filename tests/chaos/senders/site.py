"""PostgreSQL, Redis, and an app's senders and workers. Each sender has its own relay to Redis."""

import contextlib
import sys
import textwrap
import threading

from tests.chaos.stores import Single
from tests.chaos.terms import QUEUES
from tests.support.postgres import PostgresServer
from tests.support.processes import Processes
from tests.support.project import Project
from tests.support.redis_server import RedisServer
from tests.support.relay import Relay

FRAMEWORKS = ("django", "flask")
SENDERS = WORKERS = 2
_LEASE = 300  # no run lasts this long

_SOURCE = """
    from tests.chaos.senders.{framework}_shop import Shop, has_order

    def note(key):
        ledger.record("ran", key, id=current_job().id, saw_row=has_order(key))

    @task(queue={queues[0]!r})
    def confirm(key: str):
        note(key)

    @task(queue={queues[1]!r})
    def ship(key: str):
        note(key)
"""
_SEND = """
from shop.tasks import Shop, confirm, has_order, ship
from tests.chaos.senders.load import send
send(Shop(), has_order, [confirm, ship], {name!r}, {seed})
"""
_CONFIG = """
    import os
    from tests.chaos.senders import sabotage

    REDIS_TASKS["URL"] = os.environ["REDIS_TASKS_URL"]
    sabotage.apply(os.environ.get("SABOTAGE"), REDIS_TASKS)
    DATABASES = dict(default=dict({database!r}, CONN_MAX_AGE=None))
    SQLALCHEMY_DATABASE_URI = "postgresql+psycopg://{USER}@{HOST}:{PORT}/{NAME}"
"""
_FLASK_APP = """
    from flask import Flask
    from flask_integration import RedisTasks
    from tests.chaos.senders.flask_shop import db

    def create_app():
        app = Flask(__name__)
        app.config.from_object("config")
        db.init_app(app)
        RedisTasks(app)
        import shop.tasks
        return app
"""
# A row that a worker deletes from the outbox is one that it has relayed.
_COUNT_RELAYED = """
    CREATE TABLE relayed (job_id text);
    CREATE FUNCTION note_relayed() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO relayed VALUES (OLD.job_id); RETURN NULL; END';
    CREATE TRIGGER note_relayed AFTER DELETE ON redis_tasks_outbox FOR EACH ROW
        WHEN (current_setting('application_name') = 'worker') EXECUTE FUNCTION note_relayed();
"""


class Seat:
    """A place for one sender, which is refilled as a process manager would."""

    def __init__(self, site, number, relay):
        self.relay = relay
        self.sender = None
        self._site, self._number, self._filled = site, number, 0

    def fill(self):
        app, self._filled = self._site.app, self._filled + 1
        send = _SEND.format(name=f"{self._number}-{self._filled}", seed=self._site.trial.seed)
        command = [sys.executable, "-c", textwrap.dedent(app.front_end.boot) + send]
        with self._site.starting:
            self.sender = app.start("sender", command, env={"REDIS_TASKS_URL": self.relay.url})
        self.sender.wait_for_output("sender ready")


class Site(contextlib.ExitStack):
    def __init__(self, directory, trial):
        super().__init__()
        self.trial = trial
        self.starting = threading.Lock()  # `Processes` numbers what it starts
        self._directory = directory

    def open(self, postgres=None):
        self._postgres = postgres or self.enter_context(PostgresServer())
        self._database = self._postgres.create_database()
        processes = self.enter_context(Processes(self._directory / "processes"))
        self.store = Single(lambda **config: RedisServer(processes, appendonly="yes", **config))
        self.redis = self.store.servers[0].start()
        self.callback(self.redis.client.close)
        self.app = self._write_app(processes)
        self.callback(self.app.close)
        self._create_tables()
        self.app.env["SABOTAGE"] = self.trial.sabotage or ""  # until now, the app had its outbox
        self.workers = [self._start_worker() for _ in range(WORKERS)]
        for worker in self.workers:
            worker.wait_for_output("worker ready")
        self.seats = [Seat(self, number, self._relay()) for number in range(SENDERS)]
        for seat in self.seats:
            seat.fill()

    def query(self, sql):
        return self._postgres.query(sql, database=self._database["NAME"])

    def count(self, table):
        return self.query(f"SELECT count(*) FROM {table}")[0][0]

    def _write_app(self, processes):
        framework, database = self.trial.framework, self._database
        app = Project(
            self._directory / "app",
            processes,
            _SOURCE.format(framework=framework, queues=QUEUES),
            framework,
            config=_CONFIG.format(database=database, **database),
            files={"app.py": _FLASK_APP} if framework == "flask" else {},
            LEASE=_LEASE,
        )
        app.env["REDIS_TASKS_URL"] = self.redis.url
        return app

    def _create_tables(self):
        self.query("CREATE TABLE orders (key text PRIMARY KEY)")
        if self.trial.framework == "django":
            self.app.migrate()
        else:
            self.app.run("from app import db; db.create_all()")
        self.query(_COUNT_RELAYED)

    def _start_worker(self):
        env = {"REDIS_TASKS_URL": self.redis.url, "PGAPPNAME": "worker"}
        return self.app.worker("-t", "4", "-l", "warning", wait=False, env=env)

    def _relay(self):
        return self.enter_context(Relay(self.redis.port))
