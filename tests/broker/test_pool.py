"""Threads get their turns at the pool's connections in order."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from redis_tasks import JobTimeout
from redis_tasks.broker.connection import pool
from redis_tasks.broker.connection.topology import topology_for
from redis_tasks.config.settings import read_settings
from tests.support.ports import NO_REDIS_URL
from tests.support.waiting import PATIENCE, wait_until


def test_a_thread_that_keeps_sending_does_not_starve_one_that_waits(monkeypatch):
    monkeypatch.setattr(pool, "MAX_CLIENTS", 1)
    lender = pool.ClientPool(
        topology_for(read_settings({"URL": NO_REDIS_URL}, None).url), 4 * PATIENCE
    )
    order, holding = [], threading.Event()

    def wait_for_a_turn():
        holding.wait(PATIENCE)
        lender.attempt(lambda client: order.append("waiter"))

    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(wait_for_a_turn)
        lender.attempt(lambda client: holding.set() or wait_until(lambda: lender._waiting))
        lender.attempt(lambda client: order.append("busy"))
        waiter.result()
    assert order == ["waiter", "busy"]


def test_a_timeout_just_as_a_connection_is_taken_does_not_lose_it(monkeypatch):
    monkeypatch.setattr(pool, "MAX_CLIENTS", 1)
    lender = pool.ClientPool(topology_for(read_settings({"URL": NO_REDIS_URL}, None).url), 0.1)
    lender.attempt(lambda client: None)

    def interrupt_after_pop(frame, event, function):
        if event == "c_return" and function.__name__ == "pop":
            raise JobTimeout

    sys.setprofile(interrupt_after_pop)
    try:
        with pytest.raises(JobTimeout):
            lender.attempt(lambda client: None)
    finally:
        sys.setprofile(None)
    assert lender.attempt(lambda client: "lent") == "lent"
