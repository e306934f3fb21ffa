"""A real PostgreSQL server on a free loopback port, for root too.

    with PostgresServer() as server:
        database = server.create_database()     # an entry for Django's DATABASES
        server.query("SELECT count(*) FROM pg_stat_activity WHERE datname = %s", [database["NAME"]])
        server.query("SELECT * FROM shop_order", database=database["NAME"])

Tests share the server, so each keeps to its own database.
"""

import contextlib
import os
import shutil
import signal
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support.ports import HOST, free_port
from tests.support.processes import MissingProgram, Processes

USER = "postgres"


def _find_programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))  # Debian keeps it off PATH
    initdb = debian[-1] if debian else shutil.which("initdb")
    if not initdb:
        raise MissingProgram(
            "PostgreSQL is not installed: `apt-get install postgresql` or `brew install postgresql`"
        )
    return Path(initdb).resolve().parent


class PostgresServer(contextlib.AbstractContextManager):
    def __init__(self):
        self._programs = _find_programs()
        self.port = free_port()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # Not under pytest's directory, which only its owner may enter.
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="postgres-"))
            processes = stack.enter_context(Processes(directory))
            options = {"cwd": directory}
            if os.geteuid() == 0:  # PostgreSQL refuses to run as root
                shutil.chown(directory, "nobody")
                options["user"] = "nobody"
            create = [self._programs / "initdb", "-D", "data", "-U", USER, "-A", "trust"]
            create += ["--no-sync", "--no-locale", "--encoding=UTF8"]
            initdb = processes.start("initdb", create, **options)
            assert initdb.wait() == 0, initdb.output
            serve = [self._programs / "postgres", "-D", "data", "-h", HOST, "-p", self.port]
            serve += ["-c", "unix_socket_directories=", "-c", "fsync=off"]
            server = processes.start("postgres", serve, **options)
            stack.callback(server.wait)
            stack.callback(server.signal, signal.SIGQUIT)  # unlike SIGKILL, frees shared memory
            server.wait_for_output("ready to accept connections")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def query(self, sql, parameters=None, *, database="postgres"):
        with psycopg.connect(
            host=HOST, port=self.port, user=USER, dbname=database, autocommit=True
        ) as connection:
            cursor = connection.execute(sql, parameters)
            return cursor.fetchall() if cursor.description else None

    def create_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.query(f"CREATE DATABASE {name}")
        return {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": name,
            "USER": USER,
            "HOST": HOST,
            "PORT": self.port,
        }
