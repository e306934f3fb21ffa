"""Messages between a supervisor and one child: a word or two on a line. No job passes here."""

import selectors
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress

# To the child:
SERVE = "serve"  # followed by the names of queues
STOP = "stop"  # start nothing new, and exit when the rest is done
ABORT = "abort"  # hand back what is running
# To the supervisor:
READY = "ready"
RETIRING = "retiring"  # it has reached --max-jobs or --max-memory
REPORT = "report"  # followed by one, as reports.py writes it


def readable(sockets: Sequence[socket.socket], seconds: float) -> list[object]:
    """Wait for something to read. `select()` would fail in a process with over 1,024 open files."""
    with selectors.PollSelector() as selector:
        for each in sockets:
            selector.register(each, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(seconds)]


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._partial = b""
        self._unsent = bytearray()
        self._speaking = threading.Lock()

    def say(self, *words: str) -> None:
        with self._speaking:
            self._unsent += " ".join(words).encode() + b"\n"
        self.flush()

    def flush(self) -> None:
        """Send what is left to say. A socket that doesn't block may take only a part."""
        with self._speaking, suppress(OSError):  # the other side's death is noticed elsewhere
            while self._unsent:
                del self._unsent[: self.socket.send(self._unsent)]

    def listen(self) -> list[list[str]] | None:
        """The messages that have arrived, or None once the other side is gone."""
        try:
            received = self.socket.recv(65536)
        except BlockingIOError:
            return []
        except OSError:
            return None
        *lines, self._partial = (self._partial + received).split(b"\n")
        return [line.decode().split() for line in lines] if received else None
