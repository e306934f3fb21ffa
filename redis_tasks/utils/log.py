"""The library's logger, and helpers that keep its output readable."""

import logging
import time
from collections import defaultdict

log = logging.getLogger("redis_tasks")

_MAX_QUIET = 60.0


def one_line(text: str) -> str:
    """Escape line breaks and control characters, so that a user's text can't forge a log line."""
    return text if text.isprintable() else repr(text)[1:-1]


def first_line(error: BaseException) -> str:
    """Return the start of an error's text. SQLAlchemy goes on to quote the statement's values."""
    return str(error).partition("\n")[0]


class _Pace:
    """When the next error of one class may be logged."""

    quiet_until, quiet_for = 0.0, 1.0


class ErrorThrottle:
    """Logs a repeated error less and less often, and logs once when it has stopped.

    An error of an `expected` class is a warning. Any other is a bug, and gets a traceback.
    """

    def __init__(
        self, subject: str, expected: tuple[type[Exception], ...] = (ConnectionError,)
    ) -> None:
        self.count = 0  # failures since the last success
        self._subject, self._expected = subject, expected
        self._paces, self._has_logged = defaultdict[type, _Pace](_Pace), False

    def share_pace(self, other: "ErrorThrottle") -> None:
        """Keep quiet while `other` does, since the two will mostly meet the same error."""
        self._paces = other._paces

    def report(self, error: BaseException) -> None:
        self.count += 1
        if (now := time.monotonic()) >= (pace := self._paces[type(error)]).quiet_until:
            pace.quiet_until, self._has_logged = now + pace.quiet_for, True
            pace.quiet_for = min(pace.quiet_for * 2, _MAX_QUIET)
            expected = isinstance(error, self._expected)
            level, trace = (logging.WARNING, None) if expected else (logging.ERROR, error)
            log.log(level, "%s: %s (will keep trying)", self._subject, error, exc_info=trace)

    def clear(self) -> None:
        """Record a success."""
        self.count = 0
        if self._has_logged:
            log.info("%s: working again", self._subject)
            self._has_logged = False
            self._paces.clear()
