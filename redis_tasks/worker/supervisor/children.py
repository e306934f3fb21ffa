"""Starts a child process, and stands for it in the supervisor."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import IO, NamedTuple, Protocol

import msgspec

from redis_tasks.execution.quarantine import ALONE, EXCLUSIVE, Crash
from redis_tasks.protocol.message import random_token
from redis_tasks.utils.clock import NEVER
from redis_tasks.worker.common import ipc, terminal
from redis_tasks.worker.common.options import CHILD_CONFIG_VARIABLE, ChildConfig, WorkerOptions
from redis_tasks.worker.common.slot_table import SlotRecord, SlotTable
from redis_tasks.worker.supervisor.gil import GilProbe

CLEAN_UP_TIME = 5.0  # how long a job may go on after it has been interrupted
_REQUEUE_TIME = 0.25  # how long a child gets between the order to abort and SIGKILL
_MAX_QUEUES_IN_CONFIG = 200  # an environment variable can't hold many more names


class Command(NamedTuple):
    """How to start a child."""

    words: list[str]
    env: dict[str, str]
    directory: str


class ProcessGroup(Protocol):
    """A child as the operating system sees it, together with the processes that its jobs start."""

    pid: int

    def poll(self) -> int | None:
        """Return the child's exit code, or minus its signal, once it has ended."""

    def kill(self) -> None:
        """Kill the whole group."""


class ChildExit(NamedTuple):
    """What the supervisor knows about the end of one of its children."""

    consumer: str
    crash: Crash
    planned: bool  # the child left in good order, or the supervisor killed it
    running: list[SlotRecord]
    unacknowledged: int  # how many jobs had finished without Redis hearing of it
    starts: frozenset[int] = frozenset()  # the entries of its `StartLog`
    with_worker: bool = False  # the whole worker is stopping


class ChildProcess:
    """One child. Only the supervisor's main thread changes it."""

    def __init__(
        self,
        process: ProcessGroup,
        channel: ipc.Channel,
        table: SlotTable,
        consumer: str,
        group_size: int | None,
    ) -> None:
        self._process, self.pid = process, process.pid
        self.channel: ipc.Channel | None = channel
        self.table, self.consumer = table, consumer
        self.group_size = group_size  # None unless the child runs quarantined jobs
        self.isolated = group_size in (ALONE, EXCLUSIVE)
        self.index = 0
        self.gil = GilProbe(self.pid)
        self.born = self.last_busy = time.monotonic()
        self.ready = False  # it has loaded the app
        self.retiring = False  # it is finishing its jobs, and another child may take its place
        self.lingering = False  # it is retiring because a job is stuck in it
        self.killed = False
        self.reports: list[ipc.Report] = []  # they stay until the HTTP server has read them
        self.failing: list[str] = []  # the queues that it can't fetch from
        self._abort_at = self._kill_at = NEVER

    def send(self, message: ipc.Message) -> None:
        if self.channel:
            self.channel.send(message)

    def receive(self) -> None:
        """Read the child's messages."""
        if not self.channel:
            return
        self.channel.flush()
        messages = self.channel.receive()
        if messages is None:
            self.channel.socket.close()
            self.channel = None
        for message in messages or ():
            match message:
                case ipc.Ready():
                    self.ready = True
                case ipc.Retiring():
                    self.retiring = True
                case ipc.Report():
                    self.reports.append(message)

    def stop(self, abort_at: float) -> None:
        """Let the running jobs go on until `abort_at`, and then have them requeued."""
        self.retiring = True
        self._abort_at = min(self._abort_at, abort_at)
        self.send(ipc.Stop())

    def enforce_deadlines(self, now: float) -> float:
        """Abort the child, and later kill it, when it is time. Return the next such time."""
        if now >= self._abort_at and self._kill_at == NEVER:
            self._kill_at = now + _REQUEUE_TIME
            self.send(ipc.Abort())
        if now >= self._kill_at or (self.retiring and not self.ready):
            self.kill()
        if self.killed:
            return NEVER
        return self._abort_at if self._kill_at == NEVER else self._kill_at

    def kill(self) -> None:
        self.killed = True
        self._process.kill()

    def poll(self) -> ChildExit | None:
        """Return how the child ended, once it has."""
        if (code := self._process.poll()) is None:
            return None
        self.receive()
        if self.channel:
            self.channel.socket.close()
        running = self.table.running()
        terminal.take_back_from(self.pid)
        if code or running:
            self._process.kill()  # its jobs will run again, so their subprocesses must not go on
        cause = f"exited with code {code}"
        if code < 0:
            cause = f"was killed by {next((s.name for s in signal.Signals if s == -code), -code)}"
        crash = Crash(cause, len(running), self.isolated, from_within=code != -signal.SIGKILL)
        planned = self.killed or (code == 0 and not running)
        unacknowledged, starts = self.table.unacknowledged, self.table.starts.snapshot()
        return ChildExit(self.consumer, crash, planned, running, unacknowledged, starts)

    def has_run_a_job_for(self, seconds: float, now: float) -> bool:
        return any(now - record.started > seconds for record in self.table.running())


class _Popen(subprocess.Popen[bytes]):
    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


def spawn(
    command: Command, options: WorkerOptions, queues: list[str], group_size: int | None, index: int
) -> ChildProcess:
    """Start a child in a process group of its own. With `group_size`, it runs quarantined jobs."""
    if group_size in (ALONE, EXCLUSIVE):
        options = msgspec.structs.replace(options, threads=1, coroutines=1)
    consumer = random_token()
    first, rest = queues[:_MAX_QUEUES_IN_CONFIG], queues[_MAX_QUEUES_IN_CONFIG:]
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    with theirs, _anonymous_file() as shared:
        table = SlotTable(options.threads + options.coroutines, shared.fileno())
        fds = shared.fileno(), theirs.fileno()
        config = ChildConfig(options, consumer, first, group_size, os.getpid(), *fds, index)
        process = _Popen(
            command.words,
            cwd=command.directory,
            env=command.env | {CHILD_CONFIG_VARIABLE: msgspec.json.encode(config).decode()},
            stdin=subprocess.DEVNULL,
            pass_fds=fds,
            process_group=0,
        )
    child = ChildProcess(process, ipc.Channel(ours), table, consumer, group_size)
    if rest:
        child.send(ipc.Serve(rest))
    return child


def _anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # this needs no writable directory
        return open(os.memfd_create("slot table"), "rb+")
    return tempfile.TemporaryFile()
