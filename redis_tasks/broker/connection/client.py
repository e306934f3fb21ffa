"""Sends commands to Redis. A client never resends: only its caller knows if that is safe."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import hiredis
from redis.connection import Connection
from redis.exceptions import (
    AskError,
    ClusterDownError,
    ConnectionError,
    NoScriptError,
    OutOfMemoryError,
    ReadOnlyError,
    RedisError,
    ResponseError,
    TryAgainError,
)

from redis_tasks.broker.connection.scripts import Script
from redis_tasks.broker.connection.topology import Topology
from redis_tasks.config.url import Address

Command = tuple[Any, ...]

_COUNTS = (b"0", b"1", b"2", b"3")  # bytes are packed faster than numbers
# redis-py 5 leaves these codes in the message. Later versions have exception classes for them.
_REDIRECT_CODES = ("MOVED ", "ASK ", "TRYAGAIN ")
_FAILOVER_CODES = ("CLUSTERDOWN ", "MASTERDOWN ", "UNBLOCKED ")
# Redis wraps an error in one of its own if EXEC meets it, or in 6.2 if a script does.
_WRAPPED = re.compile(r"(?:@user_script: ?\d+: -|discarded because of: )(OOM|READONLY) (.*)")


class NotSent(ConnectionError):
    """No connection could be made, so the command certainly didn't run. See `__cause__`."""


def is_transient(error: BaseException) -> bool:
    """Return whether the same command is likely to succeed a moment later."""
    if not isinstance(error, ResponseError):
        return isinstance(error, RedisError)
    failing_over = isinstance(error, ReadOnlyError | ClusterDownError)
    return failing_over or str(error).startswith(_FAILOVER_CODES) or is_redirect(error)


def is_redirect(error: BaseException | None) -> bool:
    """Return whether the error says that the key's Cluster slot has moved or is moving."""
    return isinstance(error, AskError | TryAgainError) or str(error).startswith(_REDIRECT_CODES)


def _unwrapped(error: RedisError) -> RedisError:
    if not (found := _WRAPPED.search(str(error))):
        return error
    return (OutOfMemoryError if found[1] == "OOM" else ReadOnlyError)(found[2])


def _packed(commands: Iterable[Command]) -> Iterator[bytes | memoryview]:
    """Yield the commands' bytes. A memoryview goes out as it is, where hiredis would copy it."""
    pending = []
    for command in commands:
        if memoryview not in map(type, command):
            pending.append(hiredis.pack_command(command))
            continue
        pending.append(b"*%d\r\n" % len(command))
        for part in command:
            if isinstance(part, memoryview) and part:
                yield from (b"".join(pending) + b"$%d\r\n" % len(part), part)
                pending = [b"\r\n"]
            else:
                pending.append(hiredis.pack_command((part,)).removeprefix(b"*1\r\n"))
    yield b"".join(pending)


class Client:
    """One thread's connections to Redis. Each command goes to the server that holds its key."""

    def __init__(self, topology: Topology, timeout: float) -> None:
        self._topology = topology
        self._timeout = timeout
        self._epoch = topology.epoch
        self._by_address: dict[Address, Connection] = {}
        self._by_key: dict[bytes, Connection] = {}
        self._stale_keys: set[bytes] = set()  # keys whose server must be looked up again

    def run(self, script: Script, keys: Sequence[bytes], *args: Any) -> Any:
        """Run a script by its hash, or by its source if the server hasn't cached it."""
        try:
            return self.call(keys[0], (b"EVALSHA", script.sha, _COUNTS[len(keys)], *keys, *args))
        except NoScriptError:
            return self.call(keys[0], (b"EVAL", script.source, len(keys), *keys, *args))

    def run_after(self, first: Command, script: Script, keys: Sequence[bytes], *args: Any) -> Any:
        """Run a command and then a script in one transaction, and return the script's reply."""
        queued = (b"MULTI",), first, (b"EVAL", script.source, len(keys), *keys, *args)
        for reply in self.call(keys[0], (b"EXEC",), before=queued):
            if isinstance(reply, RedisError):
                raise _unwrapped(reply)
        return reply

    def call(
        self,
        key: bytes,
        command: Command,
        same_connection: bool = False,
        before: Sequence[Command] = (),
    ) -> Any:
        """Run a command on the server that holds `key`.

        A `same_connection`, such as WAIT, refers to the previous command, so it must use the same
        connection. The commands in `before` go in the same round trip, and their replies are
        dropped.
        """
        connection = self._by_key.get(key)
        if connection is None or (self._epoch != self._topology.epoch and not same_connection):
            connection = self._connect(key)
        try:
            if before:
                connection.send_packed_command(_packed((*before, command)), False)
                for _ in before:
                    connection.read_response()
            else:
                connection.send_packed_command((hiredis.pack_command(command),), False)
            try:
                return connection.read_response()
            except ResponseError as error:
                raise _unwrapped(error) from None
        except BaseException as error:
            if is_transient(error) or not isinstance(error, ResponseError):
                self._stale_keys.add(key)
                self.close()
                if isinstance(error, RedisError) and not isinstance(error, ResponseError):
                    # Make every client reconnect, since the fault has probably cut theirs too.
                    self._topology.epoch += 1
            elif before:
                self.close()  # replies may be left unread
            raise

    def call_many(self, requests: Sequence[tuple[bytes, Command]]) -> list[Any]:
        """Run (key, command) pairs in one round trip to each server. A reply may be an error."""
        replies: list[Any] = [None] * len(requests)
        positions: defaultdict[Connection, list[int]] = defaultdict(list)
        try:
            for position, (key, _) in enumerate(requests):
                positions[self._connect(key)].append(position)
            for connection, own in positions.items():
                packed = b"".join([hiredis.pack_command(requests[at][1]) for at in own])
                connection.send_packed_command((packed,), False)
            for connection, own in positions.items():
                for position in own:
                    try:
                        replies[position] = connection.read_response()
                    except ResponseError as error:
                        replies[position] = error
        except BaseException:
            self._stale_keys.update(key for key, _ in requests[:1])
            self.close()
            raise
        return replies

    def neighbours(self, key: bytes, others: Iterable[bytes]) -> list[bytes]:
        """Return those of the other keys that are on this key's server."""
        connection, locate = self._connect(key), self._topology.locate
        return [it for it in others if it == key or self._by_address.get(locate(it)) is connection]

    def address(self, key: bytes) -> Address:
        """Return the address of the server that ran the last command for `key`."""
        return next(a for a, c in self._by_address.items() if c is self._by_key[key])

    def close(self) -> None:
        connections, self._by_address, self._by_key = self._by_address, {}, {}
        for connection in connections.values():
            connection.disconnect()

    def _connect(self, key: bytes) -> Connection:
        topology = self._topology
        try:
            if key in self._stale_keys:
                topology.refresh()
                self._stale_keys.discard(key)
            if self._epoch != topology.epoch:
                self._epoch = topology.epoch
                self.close()
            address = topology.locate(key)
            if address not in self._by_address:
                connection = topology.connection(address, self._timeout)
                connection.connect()
                self._by_address[address] = connection
        except (RedisError, OSError) as error:
            self._stale_keys.add(key)
            raise NotSent(str(error)) from error
        self._by_key[key] = self._by_address[address]
        return self._by_key[key]
