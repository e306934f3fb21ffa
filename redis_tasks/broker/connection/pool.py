"""Lends links to the threads of a web process, and retries what is safe to repeat."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

from redis.exceptions import (
    AuthenticationError,
    ConnectionError,
    OutOfMemoryError,
    RedisError,
    ResponseError,
    TimeoutError,
)

from redis_tasks.broker.connection.client import Client, NotSent, is_redirect, is_transient
from redis_tasks.broker.connection.topology import Topology
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.message import random_token
from redis_tasks.utils.clock import backoff

T = TypeVar("T")

MAX_CLIENTS = 16
_REFUSAL_PATIENCE = 0.4


class Unconfirmed(RedisError):
    """Redis has the write, but its replicas haven't said so."""


class ProducerClient(Client):
    """A link with a producer id. It has one send in flight, and outlives its connections."""

    def __init__(self, topology: Topology, timeout: float) -> None:
        super().__init__(topology, timeout)
        self.producer = random_token().encode()
        self.sequence = 0


class ClientPool:
    def __init__(self, topology: Topology, send_timeout: float) -> None:
        self._topology = topology
        self._try_timeout = send_timeout * 0.35
        # No try starts later, which leaves it time for a lookup too. One silence ends sooner.
        self._patience = send_timeout * 0.45
        self._idle: list[ProducerClient] = []
        # A job's timeout can strike just as a slot is taken. That slot is then collected, and so
        # leaves room for a new one.
        self._made: WeakSet[ProducerClient] = WeakSet()
        self._making = threading.Lock()
        self._waiting: deque[threading.Event] = deque()

    def attempt(self, action: Callable[..., T], *args: Any, ambiguous_note: str = "") -> T:
        """Call `action(slot, *args)` until it works. `doubt` is said if a failed try may have."""
        started = time.monotonic()
        try:
            client = self._wait_for_client() if self._waiting else self._idle.pop()
        except IndexError:
            client = self._wait_for_client()
        try:
            client.sequence += 1
            return action(client, *args)
        except RedisError as error:
            return self._retry(lambda: action(client, *args), error, started, ambiguous_note)
        finally:
            self._idle.append(client)
            if self._waiting:
                self._wake_the_first()

    def close(self) -> None:
        for client in self._idle:
            client.close()

    def _wait_for_client(self) -> ProducerClient:
        """In order of arrival, or threads that keep sending would starve the rest."""
        deadline, turn = time.monotonic() + self._patience, threading.Event()
        try:
            self._waiting.append(turn)
            while True:
                if self._waiting[0] is turn:
                    with suppress(IndexError):
                        return self._idle.pop()
                with self._making:
                    if len(self._made) < MAX_CLIENTS:
                        self._made.add(client := ProducerClient(self._topology, self._try_timeout))
                        return client
                if not turn.wait(deadline - time.monotonic()):
                    raise self._unavailable("every connection is busy", "")
                turn.clear()
        finally:
            self._waiting.remove(turn)
            self._wake_the_first()

    def _wake_the_first(self) -> None:
        with suppress(IndexError):
            self._waiting[0].set()

    def _retry(
        self, action: Callable[[], T], error: RedisError, started: float, ambiguous_note: str
    ) -> T:
        deadline = started + self._patience
        failures, in_doubt = 0, False
        while True:
            cause = error.__cause__ if isinstance(error, NotSent) else error
            silent = isinstance(cause, TimeoutError)
            in_doubt |= silent or not isinstance(error, NotSent | ResponseError)
            refused = isinstance(error, ConnectionError | ResponseError)
            if refused and not (silent or is_redirect(cause)):
                deadline = min(deadline, time.monotonic() + _REFUSAL_PATIENCE)
            pause = backoff(failures, 0.1) if failures else 0
            hopeless = isinstance(cause, AuthenticationError) or not is_transient(error)
            if hopeless or time.monotonic() + pause > deadline:
                full = "it is out of memory (maxmemory). " * isinstance(error, OutOfMemoryError)
                raise self._unavailable(f"{full}{error}", ambiguous_note * in_doubt) from error
            time.sleep(pause)
            failures += 1
            try:
                return action()
            except RedisError as again:
                error = again

    def _unavailable(self, reason: str, ambiguous_note: str) -> BrokerUnavailable:
        where = self._topology.location
        return BrokerUnavailable(
            f"Redis at {where}: {reason.rstrip('.')}. {ambiguous_note}".rstrip()
        )
