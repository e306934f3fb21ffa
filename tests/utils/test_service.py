"""Background work that repeats."""

import logging
import threading
import time
from unittest import mock

import pytest

from redis_tasks.utils.clock import NEVER
from redis_tasks.utils.service import Service
from tests.support.waiting import PATIENCE, wait_until


@pytest.fixture
def new_service():
    services = []

    def create(tick, **options):
        services.append(Service("chores", tick, **options))
        return services[-1]

    yield create
    for service in services:
        service.stop(PATIENCE)
        service.wake()  # its thread ends once it has seen the stop


class Gate:
    """A tick that lasts until the test opens the gate."""

    def __init__(self):
        self.entered, self.open, self.ticks = threading.Event(), threading.Event(), 0

    def __call__(self):
        self.entered.set()
        self.open.wait(PATIENCE)
        self.ticks += 1
        return NEVER


def test_it_ticks_until_no_tick_is_due_and_then_its_thread_ends(new_service):
    pauses, threads = [NEVER, 0.001, 0], []

    def tick():
        threads.append(threading.current_thread())
        return pauses.pop()

    service = new_service(tick)
    assert not service.has_run.is_set()
    service.start().wait_until_idle(PATIENCE)
    assert service.has_run.is_set()
    assert threads == [threads[0]] * 3
    wait_until(lambda: not threads[0].is_alive())


def test_the_next_tick_is_due_after_the_pause_that_the_last_one_returned(new_service):
    service, before = new_service(lambda: 60), time.monotonic()
    service.run_once()
    assert before + 60 <= service.due <= time.monotonic() + 60


@pytest.mark.parametrize("pause", [3600, NEVER])
def test_a_wake_brings_the_next_tick_forward(new_service, pause):
    tick = mock.Mock(return_value=pause)
    service = new_service(tick).start()
    assert service.has_run.wait(PATIENCE)
    service.wake()
    wait_until(lambda: tick.call_count == 2)


def test_wakes_during_a_tick_cause_one_more_tick(new_service):
    gate = Gate()
    service = new_service(gate).start()
    assert gate.entered.wait(PATIENCE)
    service.wake()
    service.wake()
    gate.open.set()
    service.wait_until_idle(PATIENCE)
    assert gate.ticks == 2


def test_it_tries_again_after_an_error_and_logs_the_recovery(new_service, caplog):
    caplog.set_level(logging.INFO, "redis_tasks")
    tick = mock.Mock(side_effect=[ConnectionError("away"), ConnectionError("away"), NEVER])
    service = new_service(tick, max_backoff=0.001).start()
    service.wait_until_idle(PATIENCE)
    assert (tick.call_count, service.errors.count) == (3, 0)
    assert caplog.messages == ["chores: away (will keep trying)", "chores: working again"]


@pytest.mark.parametrize(("error", "is_bug"), [(KeyError, False), (ConnectionError, True)])
def test_only_an_unexpected_error_gets_a_traceback(new_service, caplog, error, is_bug):
    service = new_service(mock.Mock(side_effect=error), expected=(LookupError,))
    service.run_once()
    [record] = caplog.records
    assert record.levelno == (logging.ERROR if is_bug else logging.WARNING)
    assert bool(record.exc_info) is is_bug
    assert service.has_run.is_set()


def test_the_backoff_grows_to_its_limit_and_a_wake_does_not_cut_it_short(new_service):
    service = new_service(mock.Mock(side_effect=ConnectionError), max_backoff=100)
    service.run_once()
    assert service.due < time.monotonic() + 1
    for _ in range(20):
        service.run_once()
    due = service.due
    assert 40 < due - time.monotonic() <= 100
    service.wake()
    assert service.due == due
    service.due = 0.0  # or its thread would wait out the backoff after the test


def test_a_stop_waits_for_the_tick_under_way_and_allows_no_other(new_service):
    gate = Gate()
    service = new_service(gate).start()
    assert gate.entered.wait(PATIENCE)
    service.stop(0.01)  # this one gives up
    assert gate.ticks == 0
    gate.open.set()
    service.stop(PATIENCE)
    assert gate.ticks == 1
    service.wake()
    service.wait_until_idle(PATIENCE)
    assert gate.ticks == 1


def test_services_can_share_a_thread_even_if_one_keeps_failing(new_service):
    threads = {}

    def failing():
        threads["failing"] = threading.current_thread()
        raise ConnectionError

    def working():
        threads["working"] = threading.current_thread()
        return NEVER

    first = new_service(failing, max_backoff=0.01).start()
    second = new_service(working).start(beside=first)
    assert first.has_run.wait(PATIENCE) and second.has_run.wait(PATIENCE)
    assert threads["failing"] is threads["working"]
    assert second.errors.count == 0
