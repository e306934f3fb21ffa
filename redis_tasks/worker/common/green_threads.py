"""Detects gevent and eventlet, under which a worker's threads and interrupts wouldn't work."""

import sys

from redis_tasks.errors import ConfigurationError

_BLOCKING_MODULES = ("threading", "thread", "queue", "socket", "select", "time", "signal", "os")


def refuse_green_threads() -> None:
    if library := green_thread_library():
        raise ConfigurationError(
            f"{library} has patched the standard library, and a worker needs real threads. Patch "
            f"only the web process: let the server do it (gunicorn -k {library}), or move the call "
            "into wsgi.py or gunicorn.conf.py, or another module that the worker doesn't import."
        )


def green_thread_library() -> str | None:
    """Return the name of the library that has patched this process's blocking calls, if any."""
    for module, test in (
        ("gevent.monkey", "is_module_patched"),
        ("eventlet.patcher", "is_monkey_patched"),
    ):
        is_patched = getattr(sys.modules.get(module), test, None)
        if is_patched and any(map(is_patched, _BLOCKING_MODULES)):
            return module.partition(".")[0]
    return None
