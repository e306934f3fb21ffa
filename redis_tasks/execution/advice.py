"""Suggests remedies for the errors that new task authors often meet."""

import os
import threading
import traceback
from collections.abc import Iterable

from redis_tasks.utils import validators

_MAIN_THREAD_ERRORS = ("only works in main thread", "There is no current event loop in thread")
_BABEL_SELECTORS = {"get_locale": "language", "get_timezone": "timezone"}


def for_error(error: BaseException, on_loop: bool) -> str | None:
    """Return advice on an error or its cause, or None. Call this in the thread that ran the job."""
    for cause in (error, error.__cause__ or error.__context__):
        if type(cause).__name__ == "BdbQuit" and not os.isatty(0):
            return "For a debugger's prompt, run the worker on a terminal with -t 1."
        if setting := _failed_babel_selector(cause):
            return (
                f'A job has no request for Flask-Babel\'s selector: add "{setting}" to CARRY. If '
                "its sender has no request either, let the selector check has_request_context()."
            )
        text = cause.args[0] if isinstance(cause, ValueError | RuntimeError) and cause.args else ""
        if isinstance(text, str) and any(part in text for part in _MAIN_THREAD_ERRORS):
            if on_loop:
                return "This needs the main thread: use a plain task, and run the worker with -t 1."
            if threading.current_thread() is not threading.main_thread():
                return "This needs the main thread: run the worker with -t 1."
    return None


def _failed_babel_selector(error: BaseException | None) -> str | None:
    """Return the entry of `CARRY` that replaces the selector in which this error was raised."""
    if isinstance(error, RuntimeError | AttributeError):
        for frame, _ in traceback.walk_tb(error.__traceback__):
            function = frame.f_code.co_name
            if function in _BABEL_SELECTORS and frame.f_globals.get("__name__") == "flask_babel":
                return _BABEL_SELECTORS[function]
    return None


def for_unknown_task(name: str, task_names: Iterable[str]) -> str:
    """Return the message for a job whose task isn't registered in this process."""
    name = name[:200]
    module = name.rpartition(".")[0]
    which = f"its module, {module!r}," if module else "its module"
    reason = f"no task is named {name!r} here. If {which} isn't imported, add it to IMPORTS."
    return reason + validators.suggestion(name, task_names)
