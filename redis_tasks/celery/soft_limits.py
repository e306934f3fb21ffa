"""Raises `SoftTimeLimitExceeded` in a job that has outlasted its `soft_time_limit`."""

import ctypes
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from celery.exceptions import SoftTimeLimitExceeded

from redis_tasks.utils.service import Service

_TICK = 0.02
_SIGNAL = "SIGUSR1"  # Celery uses the same one. A signal also ends a sleep or a blocked read.

_deadlines: dict[int, float] = {}  # by thread
_lock = threading.Lock()
_main_is_overdue = False


def start() -> None:
    """Begin to enforce soft limits. Call this in a child's main thread."""
    signal.signal(getattr(signal, _SIGNAL), _on_signal)
    _service.start()


@contextmanager
def soft_limit(seconds: float, on_limit: Callable[[], None] | None) -> Iterator[None]:
    """Limit the block. If it outlasts the limit, call `on_limit` when it ends."""
    global _main_is_overdue
    thread = threading.get_ident()
    _deadlines[thread] = time.monotonic() + seconds
    try:
        yield
    finally:
        with _lock:
            is_overdue = _deadlines.pop(thread, None) is None
            if thread == threading.main_thread().ident:
                _main_is_overdue = False
        (lambda: None)()  # an exception that is on its way lands here, and not in the next job
        if is_overdue and on_limit:
            on_limit()


def _tick() -> float:
    global _main_is_overdue
    with _lock:
        now = time.monotonic()
        for thread in [each for each, deadline in list(_deadlines.items()) if deadline <= now]:
            del _deadlines[thread]
            if thread == threading.main_thread().ident:
                _main_is_overdue = True
                signal.pthread_kill(thread, getattr(signal, _SIGNAL))
            else:
                error = ctypes.py_object(SoftTimeLimitExceeded)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)
    return _TICK if _deadlines else 5 * _TICK


def _on_signal(number: int, frame: object) -> None:
    global _main_is_overdue
    if _main_is_overdue:
        _main_is_overdue = False
        raise SoftTimeLimitExceeded()


_service = Service("soft time limits", _tick)
