"""A worker's log: the app's own set-up if it has one, and otherwise plain lines on stderr."""

import logging
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from redis_tasks.execution.attempt import Attempt
from redis_tasks.execution.transitions import note
from redis_tasks.utils.log import log, one_line

_TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


class _Console(logging.StreamHandler):  # type: ignore[type-arg]
    def __init__(self) -> None:
        super().__init__(sys.stderr)
        layout = "%(asctime)s %(levelname)s [%(process)d] %(message)s"
        self.setFormatter(logging.Formatter(layout, _TIME_FORMAT))
        self.addFilter(lambda record: not _is_on_stderr(record))


def _is_on_stderr(record: logging.LogRecord) -> bool:
    """Django's and Flask's loggers have a console of their own, and pass their records on too."""
    logger = logging.getLogger(record.name)
    while logger.parent:
        for handler in logger.handlers:
            on_stderr = getattr(handler, "stream", None) == sys.stderr  # Flask's is a proxy
            if on_stderr and record.levelno >= handler.level and handler.filter(record):
                return True
        logger = logger.parent
    return False


def set_up(level: str | None) -> None:
    log.disabled = False  # `dictConfig` disables the loggers that it doesn't name
    if level or not log.level:
        log.setLevel((level or "info").upper())
    if not log.hasHandlers():
        logging.root.addHandler(_Console())
        logging.root.setLevel(log.level)


def announce(message: str, level: str = "INFO") -> None:
    """For the few lines that scripts wait for, whatever the log's level or destination."""
    _write(f"{_prefix(level)}{message}\n")


def successes(runs: Sequence[Attempt]) -> None:
    if not runs or not log.isEnabledFor(logging.INFO):
        return
    handlers = log.handlers + logging.root.handlers
    if len(handlers) == 1 and type(handlers[0]) is _Console and not log.filters:
        # Nobody else is listening, and a log record costs more than a small job does.
        prefix = _prefix("INFO")
        lines = [f"{r.job.task} {r.job.id} done in {int(r.elapsed * 1000)} ms" for r in runs]
        _write(prefix + f"\n{prefix}".join(map(one_line, lines)) + "\n")
    else:
        for run in runs:
            note(logging.INFO, run, f"done in {int(run.elapsed * 1000)} ms")


def _prefix(level: str) -> str:
    return f"{time.strftime(_TIME_FORMAT)} {level} [{os.getpid()}] "


def _write(text: str) -> None:
    with suppress(OSError, ValueError):  # a closed log must not stop the jobs
        sys.stderr.write(text)
        sys.stderr.flush()
