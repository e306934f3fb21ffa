"""Waiting for a condition instead of sleeping."""

import time

# Generous, because a test that passes never waits this long and the machine may be loaded.
PATIENCE = 30


def wait_until(condition, what=None, *, timeout=PATIENCE, interval=0.02):
    """Return `condition()` once it is true, or fail after `timeout` seconds, naming `what`."""
    deadline = time.monotonic() + timeout
    while True:
        overdue = time.monotonic() > deadline
        if value := condition():
            return value
        if overdue:
            raise AssertionError(f"waited {timeout} s for {what or condition}; last saw {value!r}")
        time.sleep(interval)


def holds_for(seconds, condition, what=None, *, interval=0.02):
    """Fail if `condition()` turns false within `seconds`: for what must not happen."""
    deadline = time.monotonic() + seconds
    while True:
        over = time.monotonic() > deadline
        assert condition(), f"no longer true: {what or condition}"
        if over:
            return
        time.sleep(interval)
