"""A real MariaDB server on a free loopback port, for root too.

    with MariaDBServer() as server:
        database = server.create_database()             # an entry for Django's DATABASES
        database = server.create_database("pymysql")    # the same, with the other driver
        server.query("SELECT info FROM information_schema.processlist WHERE db = %s", [name])

Tests share the server, so each keeps to its own database.
"""

import contextlib
import tempfile
import uuid

import pymysql
import pytest

from tests.support.executables import as_a_normal_user, find_program
from tests.support.ports import HOST, free_port
from tests.support.processes import Processes

USER = "root"
ENGINES = {"mysqlclient": "django.db.backends.mysql", "pymysql": "tests.support.pymysql_backend"}


class MariaDBServer(contextlib.AbstractContextManager):
    def __init__(self):
        self._install = find_program("mariadb-install-db", "mariadb-server", "mariadb")
        self._server = find_program("mariadbd", "mariadb-server", "mariadb")
        self.port = free_port()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # Not under pytest's directory, which only its owner may enter.
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="mariadb-"))
            processes = stack.enter_context(Processes(directory))
            options = as_a_normal_user(directory)
            common = ["--no-defaults", f"--datadir={directory}/data", f"--tmpdir={directory}"]
            common += ["--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
            create = [self._install, *common, "--auth-root-authentication-method=normal"]
            install = processes.start("install", [*create, "--skip-test-db"], **options)
            assert install.wait() == 0, install.output
            serve = [self._server, *common, f"--bind-address={HOST}", f"--port={self.port}"]
            serve += [f"--socket={directory}/socket", "--character-set-server=utf8mb4"]
            processes.start("mariadb", serve, **options).wait_for_output("ready for connections")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def connect(self, database=None):
        return pymysql.connect(
            host=HOST, port=self.port, user=USER, database=database, autocommit=True
        )

    def query(self, sql, parameters=None, *, database=None):
        with self.connect(database) as connection, connection.cursor() as cursor:
            cursor.execute(sql, parameters)
            return list(cursor.fetchall()) if cursor.description else None

    def create_database(self, driver="mysqlclient"):
        if driver == "mysqlclient":
            pytest.importorskip("MySQLdb")
        name = f"test_{uuid.uuid4().hex}"
        self.query(f"CREATE DATABASE {name}")
        engine = ENGINES[driver]
        return {"ENGINE": engine, "NAME": name, "USER": USER, "HOST": HOST, "PORT": self.port}
