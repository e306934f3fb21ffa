"""The messages between a supervisor and one child, as lines of JSON. No job passes this way."""

import selectors
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

Measures = dict[str, dict[str, int]]  # task -> measure -> amount


# From the supervisor to a child


class Serve(Struct, tag=True):
    """Take jobs from these queues too."""

    queues: list[str]


class Stop(Struct, tag=True):
    """Start no more jobs, and exit when the running ones have ended."""


class Abort(Struct, tag=True):
    """Interrupt the running jobs, and requeue them."""


# From a child to the supervisor


class Ready(Struct, tag=True):
    """The child has loaded the app."""


class Retiring(Struct, tag=True):
    """The child will exit when its running jobs have ended, and needs a replacement."""


class Report(Struct, tag=True):
    """What the child has seen since its last report. It is sent only under `--http`."""

    failing: list[str]  # the queues that it can't fetch from
    measured: list[tuple[str, Measures]]  # by queue


Message = Serve | Stop | Abort | Ready | Retiring | Report
_decode = msgspec.json.Decoder(Message).decode


def readable(sockets: Sequence[socket.socket], seconds: float) -> list[object]:
    """Wait for something to read. `select()` would fail in a process with over 1,024 open files."""
    with selectors.PollSelector() as selector:
        for each in sockets:
            selector.register(each, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(seconds)]


class Channel:
    """One end of a socket pair. Any thread may send."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._partial = b""
        self._unsent = bytearray()
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        with self._sending:
            self._unsent += msgspec.json.encode(message) + b"\n"
        self.flush()

    def flush(self) -> None:
        """Send what is still buffered, since a non-blocking socket may have taken only a part."""
        with self._sending, suppress(OSError):  # the other side's exit is noticed elsewhere
            while self._unsent:
                del self._unsent[: self.socket.send(self._unsent)]

    def receive(self) -> list[Message] | None:
        """Return the messages that have arrived, or None once the other side is gone."""
        try:
            received = self.socket.recv(65536)
        except BlockingIOError:
            return []
        except OSError:
            return None
        *lines, self._partial = (self._partial + received).split(b"\n")
        return list(map(_decode, lines)) if received else None
