"""A TCP relay in front of a local Redis, which misbehaves on demand.

    with Relay(server.port) as relay:
        ...                            # point the product at relay.url
        relay.silence()                # open connections drop all bytes, for good; new ones work
        relay.silence(new=True)        # so do those opened from now until restore()
        relay.reset()                  # open connections get a TCP reset
        relay.refuse()                 # the same, and new ones are refused until restore()
        relay.restore()
        lost = relay.swallow_reply(request=b"job-1")
        wait_until(lost.is_set)

A silent connection hides a close from the other end too, as a dead network does.

`Relay(port, *more_ports)` stands in front of all the servers of a Sentinel group or a Cluster, and
each fault then hits them all. Give the product `relay.reroute(url)`. The relay also rewrites the
addresses in replies, so that a client never learns a way around it.
"""

import asyncio
import contextlib
import dataclasses
import functools
import re
import socket
import struct
import threading

from tests.support.ports import HOST, free_port
from tests.support.waiting import PATIENCE

# A port as it follows the host: in a URL or a redirection, in CLUSTER SLOTS, and from Sentinel.
_ADDRESS = re.compile(
    re.escape(HOST.encode()) + rb"(?::|\r\n:|\r\n\$4\r\nport\r\n\$5\r\n)(\d{5})\b"
)


@dataclasses.dataclass
class _Trap:
    request: bytes
    reply: bytes
    reset: bool
    sprung: threading.Event = dataclasses.field(default_factory=threading.Event)


@dataclasses.dataclass(eq=False)
class _Link:
    writers: list
    silent: bool
    request: bytes = b""  # what the client has sent since the last reply

    def reset(self):
        for writer in self.writers:
            with contextlib.suppress(OSError):
                no_linger = struct.pack("ii", 1, 0)
                raw = writer.get_extra_info("socket")
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            writer.transport.abort()


class Relay(contextlib.AbstractContextManager):
    def __init__(self, target_port, *more_ports):
        self.target_port = target_port
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}/0"
        self.connections_accepted = 0
        self._more_ports = {port: free_port() for port in more_ports}
        self._links = set()
        self._traps = []
        self._silence_new = False
        self._listeners = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.restore()
        return self

    def __exit__(self, *exception):
        self.refuse()
        self._call(self._end_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def reroute(self, url):
        """Return the URL with the relay's ports in place of the servers'."""
        return self._rerouted(url.encode()).decode()

    def silence(self, *, new=False):
        self._call(self._silence(new))

    def reset(self):
        self._call(self._reset())

    def refuse(self):
        self._call(self._refuse())

    def restore(self):
        self._call(self._listen())

    def swallow_reply(self, *, request=b"", reply=b"", reset=False):
        """Drop the next reply that holds `reply` and answers a command that held `request`.

        Redis has run that command: a NOSCRIPT reply doesn't count. The connection then stays
        silent, or is reset. Returns a `threading.Event` that is set when it has happened.
        """
        trap = _Trap(request, reply, reset)
        self._traps.append(trap)
        return trap.sprung

    def _call(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

    async def _listen(self):
        self._silence_new = False
        if not self._listeners:
            for target, port in {None: self.port, **self._more_ports}.items():
                serve = functools.partial(self._serve, target)
                self._listeners.append(await asyncio.start_server(serve, HOST, port))

    async def _silence(self, new):
        self._silence_new = new
        for link in self._links:
            link.silent = True

    async def _reset(self):
        while self._links:
            self._links.pop().reset()
        await asyncio.sleep(0)  # an aborted socket closes on the loop's next turn

    async def _refuse(self):
        # asyncio leaks a connection, open and silent, if its listener closes just after the accept.
        for listener in self._listeners:
            self._loop.remove_reader(listener.sockets[0])
        await asyncio.sleep(0)
        while self._listeners:
            self._listeners.pop().close()
        await self._reset()

    async def _end_tasks(self):
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(tasks, timeout=5)

    async def _serve(self, target, from_client, to_client):
        self.connections_accepted += 1
        link = _Link([to_client], self._silence_new)
        self._links.add(link)
        try:
            from_server, to_server = await asyncio.open_connection(HOST, target or self.target_port)
        except OSError:
            link.reset()
        else:
            link.writers.append(to_server)
            if link not in self._links or not self._listeners:  # cut while it was connecting
                link.reset()
            await asyncio.gather(
                self._pump(link, from_client, to_server, self._note_request),
                self._pump(link, from_server, to_client, self._pass_reply),
            )
        for writer in link.writers:
            writer.close()
        self._links.discard(link)

    async def _pump(self, link, reader, writer, inspect):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                if not link.silent:
                    data = inspect(link, data)
                if not link.silent and not writer.is_closing():
                    writer.write(data)
        if not link.silent:
            writer.close()

    def _note_request(self, link, data):
        link.request += data
        return data

    def _pass_reply(self, link, data):
        self._check_reply(link, data)
        return self._rerouted(data) if self._more_ports else data

    def _rerouted(self, data):
        ports = {self.target_port: self.port, **self._more_ports}

        def ours(match):
            port = int(match[1])
            return match[0].removesuffix(match[1]) + b"%d" % ports.get(port, port)

        return _ADDRESS.sub(ours, data)

    def _check_reply(self, link, data):
        request, link.request = link.request, b""
        if data.startswith(b"-NOSCRIPT"):
            return
        for trap in self._traps:
            if trap.request in request and trap.reply in data:
                self._traps.remove(trap)
                link.silent = True
                if trap.reset:
                    link.reset()
                trap.sprung.set()
                return
