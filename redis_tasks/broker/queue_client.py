"""Sends admin commands to one queue, or to many queues in one round trip."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from redis.exceptions import ResponseError

from redis_tasks.broker.connection.client import Command
from redis_tasks.broker.connection.pool import ClientPool, ProducerClient
from redis_tasks.broker.connection.scripts import script
from redis_tasks.errors import BrokerUnavailable
from redis_tasks.protocol.keys import Keys

_SCAN = 1000
_PIPELINE = 500


class QueueClient:
    """Its errors name the queue."""

    def __init__(self, pool: ClientPool, keys: Keys, queue: str) -> None:
        self.pool, self.keys, self.queue = pool, keys, queue

    def run(self, name: str, *args: Any) -> Any:
        return self.attempt(ProducerClient.run, script(name), self.keys, *args)

    def call(self, command: str, key: str, *args: Any) -> Any:
        return self.send((command, self.keys(key), *args))

    def send(self, command: Command) -> Any:
        return self.attempt(ProducerClient.call, self.keys.base, command)

    def scan(self, command: str, name: str, *options: str) -> Iterator[list[bytes]]:
        cursor = None
        while cursor != b"0":
            cursor, page = self.call(command, name, cursor or 0, "COUNT", _SCAN, *options)
            yield page

    def attempt(self, action: Callable[..., Any], *args: Any) -> Any:
        try:
            return self.pool.attempt(action, *args)
        except BrokerUnavailable as error:
            reason = str(error)
            if "WRONGTYPE" in reason:
                reason = (
                    f"a key that begins with {self.keys.base.decode()} holds the wrong type of "
                    "value. Rename or delete it; does something else write to this Redis?"
                )
            raise BrokerUnavailable(f"queue {self.queue}: {reason}") from error


Q = TypeVar("Q", bound=QueueClient)


def gather(requests: Sequence[tuple[QueueClient, Command]]) -> list[Any]:
    """Return the reply to each command, or raise BrokerUnavailable. None may change anything."""
    replies = _pipelined(requests)
    return [
        client.send(command) if isinstance(reply, ResponseError) else reply
        for (client, command), reply in zip(requests, replies, strict=True)
    ]


def run_on_each(clients: Sequence[QueueClient], name: str, *args: Any) -> list[Any]:
    """Return each queue's reply to a script that changes nothing, or its BrokerUnavailable."""
    sha = script(name).sha
    replies = _pipelined([(each, (b"EVALSHA", sha, 2, *each.keys, *args)) for each in clients])
    for position, reply in enumerate(replies):
        try:
            if isinstance(reply, ResponseError):
                replies[position] = clients[position].run(name, *args)
        except BrokerUnavailable as error:
            replies[position] = error
    return replies


def holding(clients: Sequence[Q], *names: str) -> list[Q]:
    """Return the queues that have any of these keys."""
    if len(clients) < 2:
        return list(clients)
    found = gather([(each, (b"EXISTS", *(each.keys(n) for n in names))) for each in clients])
    return [client for client, count in zip(clients, found, strict=True) if count]


def _pipelined(requests: Sequence[tuple[QueueClient, Command]]) -> list[Any]:
    """Return the replies. One that is a ResponseError must be asked for again, by itself."""
    replies: list[Any] = []
    for first in range(0, len(requests), _PIPELINE):
        part = [(each.keys.base, command) for each, command in requests[first : first + _PIPELINE]]
        found: list[Any] = [ResponseError()] * len(part)
        if len(part) > 1:
            with suppress(BrokerUnavailable):  # one shard may be down, and the others not
                found = requests[0][0].pool.attempt(ProducerClient.call_many, part)
        replies += found
    return replies
