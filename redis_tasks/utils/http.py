"""A small HTTP server for health checks and metrics."""

import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from redis_tasks.utils.log import log

TEXT = "text/plain; charset=utf-8"

# It takes the path and the Accept header, and returns the status code, content type and body.
Answer = Callable[[str, str], tuple[int, str, bytes]]


def serve(address: tuple[str, int], answer: Answer) -> str:
    """Serve from background threads, and return the URL. Raise ValueError if that can't be."""
    host, port = address
    try:
        server = _Server(address, answer)
    except (OSError, UnicodeError) as error:
        raise ValueError(f"can't listen on {host}:{port}: {error}") from None
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
    return f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, address: tuple[str, int], answer: Answer) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.answer = answer
        super().__init__(address, _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            log.debug("an HTTP client left without its answer")

    def do_GET(self) -> None:
        path = self.path.partition("?")[0].rstrip("/")
        code, content_type, body = self.server.answer(path, self.headers.get("Accept", ""))
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, because health probes would flood the log."""
