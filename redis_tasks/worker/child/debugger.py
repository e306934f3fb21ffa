"""Lends the worker's terminal to a job that opens a debugger.

A child has no input, and is outside the terminal's foreground group, so that Ctrl-C reaches only
the supervisor. At a debugger's prompt the child takes both, until the job has ended.
"""

import os
import sys
from contextlib import suppress
from typing import Any

from redis_tasks.execution.attempt import FINISHED, Attempt, current_attempt
from redis_tasks.utils.clock import NEVER
from redis_tasks.worker.common.terminal import open_terminal, pass_foreground


class Debugging:
    """Notices `breakpoint()`, and any other debugger that is built on pdb."""

    def __init__(self) -> None:
        self._attempt: Attempt | None = None  # the job that has the terminal
        with suppress(OSError), open_terminal():
            sys.addaudithook(self._on_event)  # a hook costs time, so it is added only on a terminal

    def is_on_main_thread(self) -> bool:
        """Return whether the calling signal handler has interrupted the job that is at a prompt."""
        return self._attempt is not None and current_attempt.get() is self._attempt

    def return_if_done(self) -> None:
        """Give the terminal back once the job has ended."""
        if self._attempt and self._attempt.phase is FINISHED:
            self._attempt = None
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), 0)
            pass_foreground(os.getpgrp(), os.getpgid(os.getppid()))

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "pdb.Pdb" and (attempt := current_attempt.get()) and attempt.timer:
            with suppress(OSError), open_terminal() as terminal:
                ours, supervisors = os.getpgrp(), os.getpgid(os.getppid())
                # If neither has it, the worker is in the background or another child has a prompt.
                if os.tcgetpgrp(terminal) in (ours, supervisors):
                    self._attempt = attempt
                    attempt.time_limit = NEVER  # a person at a prompt takes their time
                    attempt.restart_timeout()
                    pass_foreground(supervisors, ours)
                    os.dup2(terminal, 0)
