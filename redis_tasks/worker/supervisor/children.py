"""A child process as its supervisor sees it."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import IO, NamedTuple

import msgspec

from redis_tasks.execution.quarantine import ALONE, EXCLUSIVE, Crash
from redis_tasks.protocol.message import random_token
from redis_tasks.worker.common import ipc, terminal
from redis_tasks.worker.common.options import CHILD_CONFIG_VARIABLE, ChildConfig, WorkerOptions
from redis_tasks.worker.common.slot_table import NEVER, SlotTable
from redis_tasks.worker.supervisor.gil import GilProbe
from redis_tasks.worker.supervisor.recovery import ChildExit

CLEAN_UP_TIME = 5.0  # for a job that has been interrupted
_HAND_BACK_TIME = 0.25
_MAX_AT_BIRTH = 200  # queues; an environment variable can't hold many more names


class Command(NamedTuple):
    """How to start a child."""

    words: list[str]
    env: dict[str, str]
    directory: str


class ChildProcess:
    def __init__(
        self, command: Command, flags: WorkerOptions, queues: list[str], group_size: int | None
    ) -> None:
        self.group_size = group_size  # None unless it runs suspects
        self.isolated = group_size in (ALONE, EXCLUSIVE)
        if self.isolated:
            flags = msgspec.structs.replace(flags, threads=1, coroutines=1)
        self.consumer = random_token()
        self.born = self.last_busy = time.monotonic()
        self.ready = False
        self.retiring = False  # it is finishing its jobs, and its place is free for another
        self.lingering = False  # it is retiring because a job is stuck in it
        self.reports: list[str] = []  # under --http, until the monitor has read them
        self.failing: list[str] = []
        self.abort_at = NEVER
        self._kill_at = NEVER
        self.killed = False
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self.channel: ipc.Channel | None = ipc.Channel(ours)
        with theirs, _anonymous_file() as shared:
            self.table = SlotTable(shared.fileno(), flags.threads + flags.coroutines)
            fds = shared.fileno(), theirs.fileno()
            first, rest = queues[:_MAX_AT_BIRTH], queues[_MAX_AT_BIRTH:]
            config = ChildConfig(flags, self.consumer, first, group_size, os.getpid(), *fds)
            self._popen = subprocess.Popen(
                command.words,
                cwd=command.directory,
                env=command.env | {CHILD_CONFIG_VARIABLE: msgspec.json.encode(config).decode()},
                stdin=subprocess.DEVNULL,
                pass_fds=fds,
                process_group=0,
            )
        self.pid = self._popen.pid
        self.gil = GilProbe(self.pid)
        if rest:
            self.say(ipc.SERVE, *rest)

    def say(self, *words: str) -> None:
        if self.channel:
            self.channel.say(*words)

    def listen(self) -> None:
        if not self.channel:
            return
        self.channel.flush()
        messages = self.channel.listen()
        if messages is None:
            self.channel.socket.close()
            self.channel = None
        for word, *rest in messages or ():
            self.reports += rest if word == ipc.REPORT else []
            self.ready |= word == ipc.READY
            self.retiring |= word == ipc.RETIRING

    def stop(self, grace: float) -> None:
        """Let running jobs finish for this long, and then hand them back."""
        self.retiring = True
        self.abort_at = min(self.abort_at, time.monotonic() + grace)
        self.say(ipc.STOP)

    def enforce(self, now: float) -> float:
        """Abort, and then kill, when their times have come. Returns the next such time."""
        if now >= self.abort_at and self._kill_at == NEVER:
            self._kill_at = now + _HAND_BACK_TIME
            self.say(ipc.ABORT)
        if now >= self._kill_at or (self.retiring and not self.ready):
            self.kill()
        return NEVER if self.killed else self.abort_at if self._kill_at == NEVER else self._kill_at

    def kill(self) -> None:
        self.killed = True
        self._kill_group()

    def child_exit(self) -> ChildExit | None:
        """How it ended, once it has."""
        if (code := self._popen.poll()) is None:
            return None
        self.listen()
        if self.channel:
            self.channel.socket.close()
        running = self.table.running()
        terminal.take_back_from(self.pid)
        if code or running:
            self._kill_group()  # its jobs will run again, so their subprocesses must not go on
        cause = f"exited with code {code}"
        if code < 0:
            cause = f"was killed by {next((s.name for s in signal.Signals if s == -code), -code)}"
        planned = self.killed or (code == 0 and not running)
        unacknowledged = self.table.header()[1]
        crash = Crash(cause, len(running), self.isolated, from_within=code != -signal.SIGKILL)
        return ChildExit(self.consumer, crash, planned, running, unacknowledged, time.monotonic())

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


def _anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # needs no writable directory
        return open(os.memfd_create("board"), "rb+")
    return tempfile.TemporaryFile()
