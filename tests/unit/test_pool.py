"""Threads get their turns at the pool's connections in order."""

import threading
from concurrent.futures import ThreadPoolExecutor

from redis_tasks.broker import pool
from redis_tasks.broker.topology import topology_for
from redis_tasks.settings import read_settings
from tests.support.ports import NO_REDIS_URL
from tests.support.waiting import PATIENCE, wait_until


def test_a_thread_that_keeps_sending_does_not_starve_one_that_waits(monkeypatch):
    monkeypatch.setattr(pool, "MOST_LINKS", 1)
    lender = pool.Pool(topology_for(read_settings({"URL": NO_REDIS_URL}, None).url), 4 * PATIENCE)
    order, holding = [], threading.Event()

    def wait_for_a_turn():
        holding.wait(PATIENCE)
        lender.attempt(lambda slot: order.append("waiter"))

    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(wait_for_a_turn)
        lender.attempt(lambda slot: holding.set() or wait_until(lambda: lender._waiting))
        lender.attempt(lambda slot: order.append("busy"))
        waiter.result()
    assert order == ["waiter", "busy"]
