"""Signal handling for the supervisor and the reloader, and for the processes under them."""

import ctypes
import os
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType

from redis_tasks.worker.common.ipc import readable

_PR_SET_PDEATHSIG = 1


class Signals:
    """Records the stop signals. The handler only sets flags and wakes the main thread."""

    def __init__(self) -> None:
        self.stop = False
        self.stop_now = False
        self._interrupted = False
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Handle the signals inside the block."""
        numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGCHLD)
        handlers = {n: signal.getsignal(n) for n in numbers}
        if handlers[signal.SIGHUP] is signal.SIG_IGN:  # under nohup, keep ignoring SIGHUP
            del handlers[signal.SIGHUP]
        for number in handlers:
            signal.signal(number, self._handle)
        wakeup_fd = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        try:
            yield
        finally:
            signal.set_wakeup_fd(wakeup_fd)
            for number, handler in handlers.items():
                # After a stop, ignore repeated signals so that they can't spoil a clean exit.
                ignore = self.stop and number != signal.SIGCHLD
                signal.signal(number, signal.SIG_IGN if ignore else handler)

    def wake(self) -> None:
        with suppress(OSError):
            self._writer.send(b"\0")

    def sleep(self, seconds: float, sockets: Sequence[socket.socket] = ()) -> None:
        """Sleep until the timeout, a signal, a call of `wake`, or data on one of `sockets`."""
        if self._reader in readable([self._reader, *sockets], seconds):
            self._reader.recv(4096)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.stop |= number != signal.SIGCHLD
        self.stop_now |= number == signal.SIGQUIT or (number == signal.SIGINT and self._interrupted)
        self._interrupted |= number == signal.SIGINT


def die_with(parent: int) -> None:
    """Have Linux kill this process when its parent dies. Other systems can't do that."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
