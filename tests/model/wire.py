"""Stands between every `Client` and Redis. It loses and delays commands, and keeps the time."""

import contextlib
import functools
import hashlib
from types import SimpleNamespace
from typing import NamedTuple

import hiredis
from redis.connection import Connection
from redis.exceptions import ConnectionError, ResponseError

from redis_tasks.broker.connection import pool
from redis_tasks.broker.connection.client import Client
from redis_tasks.broker.connection.scripts import Script, script
from tests.model import stored
from tests.support.ports import HOST
from tests.support.waiting import PATIENCE

SECOND = 1_000_000
_COMMAND_TIME = 2000


class Mishap(NamedTuple):
    """What befalls one of a client's next commands. That command may also arrive much later."""

    command: int  # how many get through first
    arrives: bool  # then it is the reply that is lost
    fatal: bool  # the client dies instead of trying again


class Died(BaseException):
    pass


@functools.cache
def _on_our_clock(original, edits):
    """The script, with Redis's clock replaced by a key, so that a lease runs out at once."""
    source = original.source.replace(b"call('TIME')", b"call('HMGET', 'clock', 's', 'us')")
    for old, new in edits:
        source = source.replace(old.encode(), new.encode())
    return Script(source, hashlib.sha1(source).hexdigest().encode())


class Wire:
    """`edits` are (old, new) pairs that break the scripts on purpose."""

    def __init__(self, server, monkeypatch, edits=()):
        self._edits, self._client, self._loaded = edits, server.client, set()
        self._connection = Connection(
            host=HOST, port=server.port, protocol=2, socket_timeout=PATIENCE
        )
        self._sweep = self._own(script("sweep")).sha
        run = Client.run
        monkeypatch.setattr(
            Client, "run", lambda client, one, *rest: run(client, self._own(one), *rest)
        )
        monkeypatch.setattr(Client, "call", lambda _, *command, **how: self._carry(*command, **how))
        # By the real clock, a stall on a busy machine would use up a send's time for retries.
        clock = SimpleNamespace(monotonic=lambda: self.now / SECOND, sleep=self._sleep)
        monkeypatch.setattr(pool, "time", clock)

    def reset(self):
        self._client.flushall()
        self.now = 1_800_000_000 * SECOND
        self.late = []
        self.observe = None  # called after each command: (queue, its dump, whether it was a sweep)
        self._mishap = None

    def close(self):
        self._connection.disconnect()

    @contextlib.contextmanager
    def suffering(self, mishap):
        self._mishap = mishap
        try:
            yield
        finally:
            self._mishap = None

    def deliver(self, key, command, before=()):
        self.now += _COMMAND_TIME
        seconds, microseconds = divmod(self.now, SECOND)
        if command[0] == b"BLMOVE":  # nobody could push while it blocked
            command = (b"LMOVE", *command[1:-1])
        set_clock = ("HSET", "clock", "s", seconds, "us", microseconds)
        commands = set_clock, *before, command, ("EVAL", stored.DUMP, 0, key)
        self._connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))])
        try:
            *_, reply, dump = (self._connection.read_response() for _ in commands)
        except ResponseError as error:
            self._connection.disconnect()
            raise AssertionError(f"a command failed: {error}") from None
        if queue := key.decode().partition("}")[0].partition(":")[2]:
            self.observe(queue, dump, self._sweep in command)
        return reply

    def _sleep(self, seconds):
        self.now += round(seconds * SECOND)

    def _own(self, original):
        ours = _on_our_clock(original, self._edits)
        if ours.sha not in self._loaded:
            self._loaded.add(self._client.script_load(ours.source).encode())
        return ours

    def _carry(self, key, command, before=()):
        mishap = self._mishap
        if mishap is None or mishap.command:
            reply = self.deliver(key, command, before)
            self._mishap = mishap and mishap._replace(command=mishap.command - 1)
            return reply
        self._mishap = None
        if mishap.arrives:
            self.deliver(key, command, before)
        self.late.append((key, command, before))
        raise Died if mishap.fatal else ConnectionError("lost on the way")
