"""Real processes, each in a session of its own, with their output in files.

    with Processes(directory) as processes:
        server = processes.start("server", ["some-server", "--flag"], cwd=..., env=...)
        server.wait_for_output("listening")
        server.signal(signal.SIGTERM)      # or signal_group (a terminal), signal_all (systemd)
        assert server.wait() == 0
        assert "bye" in server.stderr

Leaving the block kills what is left, with all descendants, orphaned or in other process groups.
"""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import psutil

from tests.support.waiting import PATIENCE, wait_until


class MissingProgram(Exception):
    """A server that the test needs isn't installed. The message says how to get it."""


def is_alive(pid):
    """Whether `pid` exists and is no zombie."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def freeze(pid):
    """Send SIGSTOP, and wait for it. The other threads run on until one has taken the signal."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        process.suspend()
        halted = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
        wait_until(lambda: process.status() in halted, f"{pid} to stop", interval=0.001)


class Process:
    def __init__(self, name, command, directory, **popen_options):
        self.name = name
        self.command = [str(part) for part in command]
        self._stdout = Path(directory, f"{name}.stdout")
        self._stderr = Path(directory, f"{name}.stderr")
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._popen = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                **popen_options,
            )
        self.pid = self._popen.pid
        self._leader = psutil.Process(self.pid)
        self._gone = False

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def returncode(self):
        return self._popen.poll()

    @property
    def running(self):
        return self.returncode is None

    def wait(self, timeout=PATIENCE):
        """Return the exit code."""
        wait_until(lambda: not self.running, f"{self.name} to exit", timeout=timeout, interval=0.01)
        return self.returncode

    def wait_for_output(self, text, *, count=1, timeout=PATIENCE):
        """Wait until stdout and stderr hold `text` `count` times. Fails at once on an exit."""

        def printed():
            running = self.running
            found = self.output.count(text) >= count
            assert found or running, f"{self.name} exited without {text!r}:\n{self.output}"
            return found

        wait_until(printed, f"{text!r} from {self.name}", timeout=timeout)

    def signal(self, number):
        self._popen.send_signal(number)

    def signal_group(self, number):
        os.killpg(self.pid, number)

    def signal_all(self, number):
        for member in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    def freeze(self):
        """SIGSTOP the whole family. It has stopped when this returns."""
        for member in self.family():
            freeze(member.pid)

    def stop(self, timeout=PATIENCE):
        """Send SIGTERM and return the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """SIGKILL the whole family, as the loss of a machine would."""

        def all_dead():
            self.signal_all(signal.SIGKILL)
            return not self.family()

        wait_until(all_dead, f"{self.name} and its children to die")
        self._popen.wait()
        self._gone = True  # from here on the session's id may be somebody else's

    def family(self):
        """The live `psutil.Process`es of its session, itself first, and their descendants."""
        if self._gone:
            return []
        members = []
        with contextlib.suppress(psutil.NoSuchProcess):
            members += [self._leader, *self._leader.children(recursive=True)]
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.NoSuchProcess):
                if os.getsid(pid) == self.pid:
                    members.append(psutil.Process(pid))
        return [member for member in dict.fromkeys(members) if is_alive(member.pid)]


class Processes(contextlib.AbstractContextManager):
    """Starts processes, and owns them."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.started = []

    def unique_name(self, kind):
        return f"{kind}-{len(self.started) + 1}"

    def start(self, kind, command, **popen_options):
        process = Process(self.unique_name(kind), command, self.directory, **popen_options)
        self.started.append(process)
        return process

    def __exit__(self, *exception):
        for process in reversed(self.started):
            process.kill()
