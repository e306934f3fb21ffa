"""Throwaway servers on free loopback ports: Redis, Cluster, PostgreSQL, HTTP, and a relay."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS

from benchmarks.processes import TIMEOUT, BenchmarkError, running

HOST = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def redis_url(port: int) -> str:
    return f"redis://{HOST}:{port}/0"


@contextmanager
def redis_server(folder: Path, *flags: str) -> Iterator[int]:
    if not shutil.which("redis-server"):
        raise BenchmarkError("redis-server is not on PATH")
    port = free_port()
    command = ["redis-server", "--bind", HOST, "--port", str(port), "--save", "", *flags]
    with running(command, folder / "redis.log", cwd=folder) as server:
        server.wait_until(lambda: "Ready to accept" in server.log.read_text())
        yield port


@contextmanager
def redis_cluster(shards: int) -> Iterator[tuple[str, list[redis.Redis]]]:
    """Run a Cluster whose shards have equal shares of the slots. Yield its URL and its nodes."""
    with ExitStack() as stack:
        nodes: list[redis.Redis] = []
        for shard in range(shards):
            folder, bus = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
            flags = "--cluster-enabled", "yes", "--cluster-port", str(bus)
            port = stack.enter_context(redis_server(folder, *flags))
            node = stack.enter_context(redis.Redis(HOST, port))
            first, end = (SLOTS * each // shards for each in (shard, shard + 1))
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            for earlier in nodes:
                earlier.execute_command("CLUSTER", "MEET", HOST, port, bus)
            nodes.append(node)
        deadline = time.monotonic() + TIMEOUT
        while any(node.cluster("INFO")["cluster_state"] != "ok" for node in nodes):
            if time.monotonic() > deadline:
                raise BenchmarkError("the Cluster didn't form")
            time.sleep(0.05)
        yield f"redis+cluster://{HOST}:{port}", nodes


def cpu_time(server: redis.Redis) -> float:
    """Return the microseconds of CPU time that a Redis has used since it started."""
    used = server.info("cpu")
    return (used["used_cpu_user"] + used["used_cpu_sys"]) * 1e6


@contextmanager
def slow_http_server(folder: Path) -> Iterator[int]:
    port = free_port()
    command = [sys.executable, str(Path(__file__).with_name("slow_http.py")), HOST, str(port)]
    with running(command, folder / "http.log") as server:
        server.wait_until(lambda: "ready" in server.log.read_text())
        yield port


def postgres_programs() -> Path | None:
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    return Path(found).resolve().parent if found else None


@contextmanager
def postgres_server(programs: Path) -> Iterator[dict[str, Any]]:
    """Run PostgreSQL with password logins, as in production, and yield Django's settings."""
    with tempfile.TemporaryDirectory() as name:
        folder, port, password = Path(name), free_port(), os.urandom(12).hex()
        options: dict[str, Any] = {"cwd": folder}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "postgres")
            options["user"] = "postgres"
        (folder / "password").write_text(password)
        initdb = "-D data -U bench -E UTF8 --no-sync --auth scram-sha-256 --pwfile password"
        subprocess.run(
            [programs / "initdb", *initdb.split()], check=True, stdout=subprocess.DEVNULL, **options
        )
        flags = ["-D", "data", "-h", HOST, "-p", str(port), "-k", "", "-c", "lc_messages=C"]
        command = [str(programs / "postgres"), *flags]
        with running(command, folder / "postgres.log", signal.SIGINT, **options) as server:
            server.wait_until(lambda: "ready to accept" in server.log.read_text())
            yield {
                "ENGINE": "django.db.backends.postgresql",
                "NAME": "postgres",
                "USER": "bench",
                "PASSWORD": password,
                "HOST": HOST,
                "PORT": port,
            }


class Relay:
    """A TCP proxy in front of Redis, which counts the requests and can delay each one."""

    def __init__(self, redis_port: int, delay: float) -> None:
        self.requests = 0
        self._redis_port = redis_port
        self._delay = delay
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection((HOST, self._redis_port))
                for ends in ((client, server, True), (server, client, False)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source: socket.socket, target: socket.socket, is_request: bool) -> None:
        buffer = memoryview(bytearray(1 << 20))
        with source:
            with suppress(OSError):
                while source.recv(1, socket.MSG_PEEK):
                    if is_request:
                        self.requests += 1
                        # Delay before the read, so that a request that comes in pieces is delayed
                        # once.
                        time.sleep(self._delay)
                    target.sendall(buffer[: source.recv_into(buffer)])
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)
