"""Messages between a supervisor and one child: a word or two on a line. No job passes here."""

import socket
import threading
from contextlib import suppress

# To the child:
SERVE = "serve"  # followed by a queue's name
STOP = "stop"  # start nothing new, and exit when the rest is done
ABORT = "abort"  # hand back what is running
# To the supervisor:
READY = "ready"
RETIRING = "retiring"  # it has reached --max-jobs or --max-memory
REPORT = "report"  # followed by one, as reports.py writes it


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._partial = b""
        self._speaking = threading.Lock()

    def say(self, *words: str) -> None:
        with self._speaking, suppress(OSError):  # the other side's death is noticed elsewhere
            self.socket.sendall(" ".join(words).encode() + b"\n")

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
