"""Reads from the call stack how a transaction began or ended, which SQLAlchemy's events omit."""

import sys
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice
from types import FrameType

from sqlalchemy import Connection

_NEARBY = 12  # an event is at most this many frames away from the method that fired it
_FIXTURES = {"call_fixture_func", "setUp", "setUpClass", "asyncSetUp", "test_isolation"}


class Beginner(Enum):
    APP = auto()  # the app has called `begin()`
    STATEMENT = auto()  # the first statement has begun the transaction
    SESSION = auto()


def beginner() -> Beginner:
    """Return what has called `Connection.begin`. Call this from the `begin` event."""
    for frame in islice(_frames(), _NEARBY):
        if frame.f_code is Connection.begin.__code__ and frame.f_back:
            if frame.f_back.f_code.co_name == "_autobegin":
                return Beginner.STATEMENT
            if frame.f_back.f_globals.get("__name__") == "sqlalchemy.orm.session":
                return Beginner.SESSION
    return Beginner.APP


def is_closing() -> bool:
    """Return whether a connection's rollback comes from `close()`. Call this from its event."""
    return any(frame.f_code.co_name == "_do_close" for frame in islice(_frames(), _NEARBY))


def is_test_set_up() -> bool:
    """Return whether a test's fixture is running. It begins a transaction only to roll it back."""
    if "unittest" not in sys.modules:  # pytest imports it too
        return False
    return any(frame.f_code.co_name in _FIXTURES for frame in _frames())


def _frames() -> Iterator[FrameType]:
    """Yield the caller's frames. An async engine runs in a greenlet, whose parent has the rest."""
    frame: FrameType | None = sys._getframe(1)
    greenlet = sys.modules["greenlet"].getcurrent() if "greenlet" in sys.modules else None
    while frame:
        yield frame
        frame = frame.f_back
        if frame is None and greenlet and (greenlet := greenlet.parent):
            frame = greenlet.gr_frame
