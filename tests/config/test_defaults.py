"""Defaults whose effect would take too long to watch."""

import socket
from contextlib import closing

import pytest

from redis_tasks.broker.connection.topology import Topology
from redis_tasks.config.url import parse_location
from redis_tasks.execution import classify
from redis_tasks.execution.attempt import Attempt
from redis_tasks.protocol.message import AttemptHistory, JobMessage
from redis_tasks.worker.common.options import WorkerOptions


def test_a_workers_flags():
    flags = WorkerOptions()
    assert (flags.processes, flags.threads, flags.coroutines, flags.grace) == (1, 8, 100, 25)
    assert flags.http is flags.max_jobs is flags.max_memory is None


@pytest.mark.parametrize(
    ("attempt", "least", "most"), [(1, 2, 2.5), (4, 16, 20), (12, 3600, 3600), (5000, 3600, 3600)]
)
def test_backoff_doubles_with_jitter_up_to_an_hour(attempt, least, most):
    run = Attempt(b"", job=JobMessage("shop.work", history=AttemptHistory(attempt)))
    waits = {classify.backoff(run) for _ in range(50)}
    assert least <= min(waits) <= max(waits) <= most
    assert len(waits) > 1 or least == most


def test_connections_have_tcp_keepalive_whatever_the_url_says(redis_server):
    location = parse_location(f"{redis_server.url}?socket_keepalive=false")
    connection = Topology(location).connection(location.addresses[0], 5)
    connection.connect()
    with closing(connection._sock) as sock:
        assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        idle = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE  # macOS's name
        assert sock.getsockopt(socket.IPPROTO_TCP, idle) == 10
