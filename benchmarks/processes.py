"""Starts, watches and ends the processes of a measurement. It reads Linux's /proc."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

TIMEOUT = 120


class BenchmarkError(Exception):
    """A measurement could not be made."""


def run_command(main: Callable[[], None]) -> None:
    """Call a command's `main`, and turn the ways in which it may stop into exit codes."""
    # Treat SIGTERM like Ctrl-C, so that the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"benchmarks: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


class Process(subprocess.Popen[bytes]):
    """A command whose output goes to a file."""

    def __init__(self, command: Sequence[str | Path], log: Path, **options: Any) -> None:
        self.log = log
        with log.open("wb") as output:
            super().__init__(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )

    def failure(self, problem: str) -> BenchmarkError:
        output = self.log.read_text(errors="replace")[-2000:]
        return BenchmarkError(f"{self.log.stem} {problem}\n{output}".strip())

    def wait_until(self, condition: Callable[[], object], interval: float = 0.02) -> None:
        """Wait until `condition()` is true. Raise on a timeout, or if this process exits first."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            exited = self.poll() is not None
            if condition():
                return
            if exited:
                raise self.failure(f"exited with code {self.returncode}")
            if time.monotonic() > deadline:
                raise self.failure(f"was not done after {TIMEOUT} s")
            time.sleep(interval)

    def family(self) -> list[int]:
        """Return the ids of this process and its descendants."""
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
        family = [self.pid]
        for member in family:
            family += [pid for pid, parent in parents.items() if parent == member]
        return family

    def megabytes(self, file: str, field: str) -> float:
        """Return a memory figure from /proc/PID/FILE, summed over `family()`."""
        texts = "".join(Path(f"/proc/{pid}/{file}").read_text() for pid in self.family())
        return sum(map(int, re.findall(rf"^{field}:\s+(\d+) kB", texts, re.MULTILINE))) / 1024


@contextmanager
def running(
    command: Sequence[str | Path], log: Path, stop: int = signal.SIGKILL, **options: Any
) -> Iterator[Process]:
    process = Process(command, log, **options)
    try:
        yield process
    finally:
        if stop != signal.SIGKILL:
            process.send_signal(stop)
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
        if process.poll() is None:
            for pid in process.family():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()
