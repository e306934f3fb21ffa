"""Lends the worker's terminal to a job that opens a debugger.

A child has no input, and is outside the terminal's foreground group, so that Ctrl-C reaches only
the supervisor. For a prompt it takes both, until the job has ended.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from redis_tasks.execution.attempt import current_attempt
from redis_tasks.worker.child.pool import Work
from redis_tasks.worker.common.slot_table import NEVER

_TERMINAL = "/dev/tty"


class Debugging:
    """The child's side. It works for `breakpoint()`, and for any debugger that is built on pdb."""

    def __init__(self) -> None:
        self._run: Work | None = None
        with suppress(OSError), _open_terminal():
            sys.addaudithook(self._on_event)  # a hook costs time, so only a terminal gets one

    def is_on_main_thread(self) -> bool:
        """Whether the caller, which is a signal handler, has interrupted the job at the prompt."""
        return self._run is not None and current_attempt.get() is self._run

    def return_if_done(self) -> None:
        if (run := self._run) and not (run.slot and run.slot.run is run):
            self._run = None
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), 0)
            _pass_on(os.getpgrp(), os.getpgid(os.getppid()))

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "pdb.Pdb" and isinstance(run := current_attempt.get(), Work) and run.slot:
            with suppress(OSError), _open_terminal() as terminal:
                ours, workers = os.getpgrp(), os.getpgid(os.getppid())
                # Otherwise the worker is in the background, or another child is at a prompt.
                if os.tcgetpgrp(terminal) in (ours, workers):
                    self._run, run.time_limit = run, NEVER  # a person at a prompt takes their time
                    run.slot.move_deadline(run, NEVER)
                    _pass_on(workers, ours)
                    os.dup2(terminal, 0)


def take_back_from(child: int) -> None:
    """The supervisor's side, for a child that may have died at a prompt."""
    _pass_on(child, os.getpgrp())


def _pass_on(holder: int, receiver: int) -> None:
    """Make one process group the terminal's foreground group, if the other is that now."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])  # it would stop the caller
    try:
        with suppress(OSError), _open_terminal() as terminal:
            if os.tcgetpgrp(terminal) == holder:
                os.tcsetpgrp(terminal, receiver)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _open_terminal() -> Iterator[int]:
    terminal = os.open(_TERMINAL, os.O_RDWR)
    try:
        yield terminal
    finally:
        os.close(terminal)
