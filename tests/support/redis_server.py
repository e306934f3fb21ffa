"""A real redis-server on a free loopback port.

    server = RedisServer(processes, appendonly="yes", maxmemory_policy="noeviction").start()
    server.url, server.port, server.directory
    server.client.llen("key")             # a redis.Redis that returns bytes
    server.stop(); server.start()         # same port, same data; restart() does both
    server.kill()                         # a crash: only what AOF wrote survives
    server.process.signal(SIGSTOP)

Keywords are lines of redis.conf, with `_` for `-`; a list gives a line per item. `port=0` leaves
`server.port` to use for something else, `tls_port` say. `sentinel=["monitor ...", ...]` starts a
Sentinel. `server.config` may be changed before the first start.

The environment variable REDIS_SERVER names another program to run, such as `valkey-server`.
"""

import os
import shutil
import tempfile
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.ports import HOST, free_port, is_listening
from tests.support.processes import MissingProgram
from tests.support.waiting import PATIENCE, wait_until


class RedisServer:
    def __init__(self, processes, **config):
        name = os.environ.get("REDIS_SERVER") or "redis-server"
        self._program = shutil.which(name)
        if not self._program:
            raise MissingProgram(
                f"{name} is not on PATH: `apt-get install redis-server` or `brew install redis`"
            )
        self._processes = processes
        self.directory = Path(tempfile.mkdtemp(prefix="redis-", dir=processes.directory))
        self.port = config.get("port") or free_port()
        # A save point that is never reached, so the data is written only by a clean stop.
        self.config = {"bind": HOST, "port": self.port, "save": "86400 1", **config}
        password = config.get("requirepass")
        self.url = f"redis://{f':{password}@' if password else ''}{HOST}:{self.port}/0"
        self.client = redis.Redis.from_url(
            self.url,
            socket_timeout=PATIENCE,
            retry=Retry(NoBackoff(), 1),  # Sentinel cuts every client of a server that it promotes
            retry_on_error=[redis.ConnectionError],
        )
        self.process = None

    def start(self):
        path = self.directory / "redis.conf"
        if not path.exists():  # Sentinel and CONFIG REWRITE keep their state in it
            path.write_text("".join(self._config_lines()))
        mode = ["--sentinel"] if "sentinel" in self.config else []
        command = [os.path.abspath(self._program), path, *mode]
        self.process = self._processes.start("redis", command, cwd=self.directory)
        if mode:
            wait_until(lambda: is_listening(self.port), "Sentinel to listen")
        else:
            self.process.wait_for_output("eady to accept connections")
        return self

    def stop(self):
        self.client.connection_pool.disconnect()
        self.process.stop()

    def kill(self):
        self.client.connection_pool.disconnect()
        self.process.kill()

    def restart(self):
        self.stop()
        self.start()

    def blocked_clients(self):
        return self.client.info("clients")["blocked_clients"]

    def _config_lines(self):
        for name, values in self.config.items():
            if name == "save" and "sentinel" in self.config:
                continue
            for value in values if isinstance(values, list) else [values]:
                yield f"{name.replace('_', '-')} {value}\n"
