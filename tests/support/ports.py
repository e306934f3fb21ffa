"""Loopback addresses that belong to this test run."""

import collections
import socket
import sys

HOST = "127.0.0.1"

# Stands in for the default URL, so that no test can reach a developer's own Redis.
NO_REDIS_URL = "unix:///nonexistent/redis.sock"

_MAX_RESERVATIONS = 200
_reservations = collections.deque()


def free_port():
    """Return a port that refuses connections until a server (with SO_REUSEADDR) listens on it.

    On Linux it stays reserved, so a parallel test can't take it while that server restarts.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((HOST, 0))
    return _reserve(holder)


def free_port_pair(distance):
    """Like `free_port`, but the port that is `distance` higher is reserved too."""
    while True:
        with socket.socket() as low, socket.socket() as high:
            low.bind((HOST, 0))
            try:
                high.bind((HOST, low.getsockname()[1] + distance))
            except (OSError, OverflowError):
                continue
            for holder in (high, low):  # set only now, so that the bind saw other reservations
                holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            _reserve(high.dup())
            return _reserve(low.dup())


def _reserve(holder):
    port = holder.getsockname()[1]
    _reservations.append(holder)
    if sys.platform != "linux" or len(_reservations) > _MAX_RESERVATIONS:
        _reservations.popleft().close()
    return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
