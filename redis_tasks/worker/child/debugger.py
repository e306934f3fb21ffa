"""Lends the worker's terminal to a job that opens a debugger.

A child has no input, and is outside the terminal's foreground group, so that Ctrl-C reaches only
the supervisor. For a prompt it takes both, until the job has ended.
"""

import os
import sys
from contextlib import suppress
from typing import Any

from redis_tasks.execution.attempt import current_attempt
from redis_tasks.utils.clock import NEVER
from redis_tasks.worker.child.pool import Work
from redis_tasks.worker.common.terminal import open_terminal, pass_foreground


class Debugging:
    """The child's side. It works for `breakpoint()`, and for any debugger that is built on pdb."""

    def __init__(self) -> None:
        self._run: Work | None = None
        with suppress(OSError), open_terminal():
            sys.addaudithook(self._on_event)  # a hook costs time, so only a terminal gets one

    def is_on_main_thread(self) -> bool:
        """Whether the caller, which is a signal handler, has interrupted the job at the prompt."""
        return self._run is not None and current_attempt.get() is self._run

    def return_if_done(self) -> None:
        if (run := self._run) and not (run.slot and run.slot.run is run):
            self._run = None
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), 0)
            pass_foreground(os.getpgrp(), os.getpgid(os.getppid()))

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "pdb.Pdb" and isinstance(run := current_attempt.get(), Work) and run.slot:
            with suppress(OSError), open_terminal() as terminal:
                ours, workers = os.getpgrp(), os.getpgid(os.getppid())
                # Otherwise the worker is in the background, or another child is at a prompt.
                if os.tcgetpgrp(terminal) in (ours, workers):
                    self._run, run.time_limit = run, NEVER  # a person at a prompt takes their time
                    run.slot.move_deadline(run, NEVER)
                    pass_foreground(workers, ours)
                    os.dup2(terminal, 0)
