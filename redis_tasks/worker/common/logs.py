"""Sets up a worker's log. It uses the app's handlers, or else writes plain lines to stderr."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TextIO, TypeGuard

from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.outcome import Kind
from redis_tasks.execution.reporting import log_job
from redis_tasks.utils.log import log, one_line

_TIME_FORMAT = "%Y-%m-%d %H:%M:%S"
_SUCCEEDED = Kind.SUCCEEDED


_Stream = logging.StreamHandler[TextIO]


class _Console(_Stream):
    def __init__(self) -> None:
        super().__init__(sys.stderr)
        layout = "%(asctime)s %(levelname)s [%(process)d] %(message)s"
        self.setFormatter(logging.Formatter(layout, _TIME_FORMAT))
        self.addFilter(lambda record: not _is_on_stderr(record))


def _is_on_stderr(record: logging.LogRecord) -> bool:
    """Return whether another handler writes the record to stderr, as Django's and Flask's do."""
    logger = logging.getLogger(record.name)
    while logger.parent:
        for handler in logger.handlers:
            on_stderr = getattr(handler, "stream", None) == sys.stderr  # Flask's is a proxy
            if on_stderr and record.levelno >= handler.level and handler.filter(record):
                return True
        logger = logger.parent
    return False


class _DeadJobForwarder(logging.Handler):
    """Passes errors about jobs to those of a logger's handlers that wouldn't get them."""

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__(logging.ERROR)
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        ours = list(_handlers_of(log))
        streams = [handler.stream for handler in ours if _accepts(handler, record)]
        for handler in _handlers_of(self._logger) if hasattr(record, "job_id") else ():
            is_repeat = handler in ours or getattr(handler, "stream", None) in streams
            if record.levelno >= handler.level and not is_repeat:
                handler.handle(record)


def _handlers_of(logger: logging.Logger) -> Iterator[logging.Handler]:
    yield from logger.handlers
    if logger.propagate and logger.parent:
        yield from _handlers_of(logger.parent)


def _accepts(handler: logging.Handler, record: logging.LogRecord) -> TypeGuard[_Stream]:
    """Return whether the handler will write the record to a stream that is open already."""
    return getattr(handler, "stream", None) is not None and record.levelno >= handler.level


def set_up(level: str | None, app_logger: logging.Logger | None = None) -> None:
    log.disabled = False  # `dictConfig` disables the loggers that it doesn't name
    if level or not log.level:
        log.setLevel((level or "info").upper())
    if not log.hasHandlers():
        logging.root.addHandler(_Console())
        logging.root.setLevel(log.level)
    if app_logger:
        log.addHandler(_DeadJobForwarder(app_logger))


def announce(message: str, level: str = "INFO") -> None:
    """Write a line that scripts wait for to stderr, whatever the log's level or destination."""
    _write(f"{_prefix(level)}{message}\n")


def log_successes(finished: Sequence[Attempt]) -> None:
    """Log a line for each of these attempts that has succeeded."""
    if not log.isEnabledFor(logging.INFO):
        return
    done = [a for a in finished if a.outcome and a.outcome.kind is _SUCCEEDED]
    handlers = [h for h in log.handlers + logging.root.handlers if h.level <= logging.INFO]
    if done and len(handlers) == 1 and type(handlers[0]) is _Console and not log.filters:
        # Write the lines directly. No other handler wants them, and a log record costs more than
        # a small job does.
        prefix = _prefix("INFO")
        lines = [f"{a.job.task} {a.job.id} done in {int(a.elapsed * 1000)} ms" for a in done]
        _write(prefix + f"\n{prefix}".join(map(one_line, lines)) + "\n")
    else:
        for attempt in done:
            log_job(logging.INFO, attempt, f"done in {int(attempt.elapsed * 1000)} ms")


def _prefix(level: str) -> str:
    return f"{time.strftime(_TIME_FORMAT)} {level} [{os.getpid()}] "


def _write(text: str) -> None:
    with suppress(OSError, ValueError):  # a closed log must not stop the jobs
        sys.stderr.write(text)
        sys.stderr.flush()
