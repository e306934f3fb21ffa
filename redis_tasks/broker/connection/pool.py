"""Lends clients to the threads of a web process, and retries what is safe to repeat."""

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
_RETRY_REFUSAL_FOR = 0.4


class Unconfirmed(RedisError):
    """The primary has the write, but a later step has failed, such as the wait for its replicas."""


class ProducerClient(Client):
    """A client with a producer id, by which Redis recognises a resend.

    It has one send in flight at a time, and keeps its id when it reconnects.
    """

    def __init__(self, topology: Topology, timeout: float) -> None:
        super().__init__(topology, timeout)
        self.producer = random_token().encode()
        self.sequence = 0

    def retire_id(self) -> tuple[str, int]:
        """Take a new producer id, and return the old one with its last sequence number.

        The old id's marker in Redis then shows for good whether that last send has arrived.
        """
        last = self.producer.decode(), self.sequence
        self.producer = random_token().encode()
        return last


class ClientPool:
    """Up to MAX_CLIENTS clients, each used by one thread at a time."""

    def __init__(self, topology: Topology, send_timeout: float) -> None:
        self._topology = topology
        self._try_timeout = send_timeout * 0.35
        # Retries start only in the first 45% of SEND_TIMEOUT, so the last try and a topology lookup
        # still fit. A try times out at 35%, so one timeout can be retried.
        self._retry_window = send_timeout * 0.45
        self._idle: list[ProducerClient] = []
        # The set is weak because a job's timeout can strike just as a client is taken. The lost
        # client is then garbage-collected, which leaves room for a new one.
        self._clients: WeakSet[ProducerClient] = WeakSet()
        self._create_lock = threading.Lock()
        self._waiting: deque[threading.Event] = deque()

    def attempt(self, action: Callable[..., T], *args: Any, ambiguous_note: str = "") -> T:
        """Call `action(client, *args)`, retrying transient errors, or raise BrokerUnavailable.

        The error includes `ambiguous_note` if a failed try may have taken effect.
        """
        started = time.monotonic()
        try:
            client = self._wait_for_client() if self._waiting else self._idle.pop()
        except IndexError:
            client = self._wait_for_client()
        try:
            client.sequence += 1
            return action(client, *args)
        except RedisError as error:
            try:
                return self._retry(lambda: action(client, *args), error, started, ambiguous_note)
            except BrokerUnavailable as failure:
                failure.first_try = client.retire_id() if ambiguous_note else None
                raise
        finally:
            self._idle.append(client)
            if self._waiting:
                self._wake_first_waiter()

    def close(self) -> None:
        for client in self._idle:
            client.close()

    def _wait_for_client(self) -> ProducerClient:
        """Take or create a client. Threads are served in order, so busy ones starve no others."""
        deadline, turn = time.monotonic() + self._retry_window, threading.Event()
        try:
            self._waiting.append(turn)
            while True:
                if self._waiting[0] is turn:
                    with suppress(IndexError):
                        return self._idle.pop()
                with self._create_lock:
                    if len(self._clients) < MAX_CLIENTS:
                        self._clients.add(
                            client := ProducerClient(self._topology, self._try_timeout)
                        )
                        return client
                if not turn.wait(deadline - time.monotonic()):
                    raise self._unavailable("every connection is busy", "")
                turn.clear()
        finally:
            self._waiting.remove(turn)
            self._wake_first_waiter()

    def _wake_first_waiter(self) -> None:
        with suppress(IndexError):
            self._waiting[0].set()

    def _retry(
        self, action: Callable[[], T], error: RedisError, started: float, ambiguous_note: str
    ) -> T:
        """Repeat an action that has failed once, until it succeeds or the time is up."""
        deadline = started + self._retry_window
        failures, ambiguous = 0, False
        while True:
            cause = error.__cause__ if isinstance(error, NotSent) else error
            timed_out = isinstance(cause, TimeoutError)
            ambiguous |= timed_out or not isinstance(error, NotSent | ResponseError)
            refused = isinstance(error, ConnectionError | ResponseError)
            if refused and not (timed_out or is_redirect(cause)):
                deadline = min(deadline, time.monotonic() + _RETRY_REFUSAL_FOR)
            pause = backoff(failures, 0.1) if failures else 0
            permanent = isinstance(cause, AuthenticationError) or not is_transient(error)
            if permanent or time.monotonic() + pause > deadline:
                full = "it is out of memory (maxmemory). " * isinstance(error, OutOfMemoryError)
                raise self._unavailable(f"{full}{error}", ambiguous_note * ambiguous) from error
            time.sleep(pause)
            failures += 1
            try:
                return action()
            except RedisError as next_error:
                error = next_error

    def _unavailable(self, reason: str, ambiguous_note: str) -> BrokerUnavailable:
        message = f"Redis at {self._topology.location}: {reason.rstrip('.')}. {ambiguous_note}"
        return BrokerUnavailable(message.rstrip())
