"""Runs code that can't share a thread with an event loop."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def in_new_thread(call: Callable[[], T]) -> T:
    """Make the call in a thread of its own, and wait for it."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()
