"""A real PgBouncer on a free loopback port, in front of one database, for root too.

    with PgBouncer(postgres.create_database(), "transaction", pool_size=1) as pooler:
        pooler.entry                            # for Django's DATABASES
        pooler.query("SELECT current_user")     # as another client of the pooler

Keywords are settings of the database's line in pgbouncer.ini, such as `connect_query`.
The pooler resets no session itself, in any mode.
"""

import contextlib
import tempfile
from pathlib import Path

import psycopg

from tests.support.executables import as_a_normal_user, find_program
from tests.support.ports import HOST, free_port
from tests.support.processes import Processes

_CONFIG = """\
[databases]
{NAME} = host={HOST} port={PORT} user={USER} {settings}
[pgbouncer]
listen_addr = {HOST}
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = {mode}
server_reset_query =
"""


class PgBouncer(contextlib.AbstractContextManager):
    def __init__(self, entry, mode="transaction", **settings):
        self._program = find_program("pgbouncer", "pgbouncer", "pgbouncer")
        self.port = free_port()
        self.entry = entry | {"PORT": self.port, "DISABLE_SERVER_SIDE_CURSORS": True}
        line = " ".join(f"{name}='{value}'" for name, value in settings.items())
        self._config = _CONFIG.format(**entry, settings=line, port=self.port, mode=mode)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="pgbouncer-"))
            processes = stack.enter_context(Processes(directory))
            Path(directory, "pgbouncer.ini").write_text(self._config)
            command = [self._program, "pgbouncer.ini"]
            server = processes.start("pgbouncer", command, **as_a_normal_user(directory))
            server.wait_for_output("process up")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def query(self, sql):
        name, user = self.entry["NAME"], self.entry["USER"]
        with psycopg.connect(
            host=HOST, port=self.port, user=user, dbname=name, autocommit=True
        ) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None
