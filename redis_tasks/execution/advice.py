"""Remedies for the errors that a task's author meets on the first day."""

import os
import threading
from collections.abc import Iterable

from redis_tasks.utils import validators

_MAIN_THREAD_ERRORS = ("only works in main thread", "There is no current event loop in thread")


def for_error(error: BaseException, on_loop: bool) -> str | None:
    """What to do about an error that a job has raised in this thread, or about its cause."""
    for cause in (error, error.__cause__ or error.__context__):
        if type(cause).__name__ == "BdbQuit" and not os.isatty(0):
            return "For a debugger's prompt, run the worker on a terminal with -t 1."
        text = cause.args[0] if isinstance(cause, ValueError | RuntimeError) and cause.args else ""
        if isinstance(text, str) and any(part in text for part in _MAIN_THREAD_ERRORS):
            if on_loop:
                return "This needs the main thread: use a plain task, and run the worker with -t 1."
            if threading.current_thread() is not threading.main_thread():
                return "This needs the main thread: run the worker with -t 1."
    return None


def for_unknown_task(name: str, known: Iterable[str]) -> str:
    name = name[:200]
    module = name.rpartition(".")[0]
    which = f"its module, {module!r}," if module else "its module"
    reason = f"no task is named {name!r} here. If {which} isn't imported, add it to IMPORTS."
    return reason + validators.suggestion(name, known)
