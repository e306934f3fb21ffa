"""Passes the worker's terminal between its process groups, for a job that opens a debugger."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_TERMINAL = "/dev/tty"


def take_back_from(child: int) -> None:
    """Give the terminal back to the supervisor, in case the child has died at a prompt."""
    pass_foreground(child, os.getpgrp())


def pass_foreground(holder: int, receiver: int) -> None:
    """Make `receiver` the terminal's foreground process group, if `holder` is that now."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])  # this would stop the caller
    try:
        with suppress(OSError), open_terminal() as terminal:
            if os.tcgetpgrp(terminal) == holder:
                os.tcsetpgrp(terminal, receiver)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def open_terminal() -> Iterator[int]:
    terminal = os.open(_TERMINAL, os.O_RDWR)
    try:
        yield terminal
    finally:
        os.close(terminal)
