"""A file, outside Redis, in which tasks record what they did.

In a task, where `ledger` is this module:

    with ledger.run(key, attempt=2):      # records "start", then "end", or "abort" on an exception
        ledger.pass_gate("go")            # blocks until the test opens that gate
    ledger.record("saw", key, value=1)    # any other event; the data must fit JSON

In the test, where `ledger` is a `Ledger`:

    [start] = ledger.wait_for("start", key)      # .kind .key .time .pid .worker .data
    ledger.open_gate("go")
    ledger.wait_for("end", count=100)            # of any key
    assert ledger.keys("start") == ["a", "b"]    # in order, with repeats
    assert ledger.count("start", key) == 1

`time` is `time.time()`, and `worker` is the `name` of the worker that ran the task. An event is
one append, so it survives a SIGKILL and never mixes with another.
"""

import contextlib
import json
import os
import time
import typing
from pathlib import Path

from tests.support.waiting import PATIENCE, wait_until

PATH_VARIABLE = "TEST_LEDGER"
WORKER_VARIABLE = "TEST_WORKER"


class Event(typing.NamedTuple):
    kind: str
    key: object
    time: float
    pid: int
    worker: str | None
    data: dict


def record(kind, key=None, /, **data):
    event = Event(kind, key, time.time(), os.getpid(), os.environ.get(WORKER_VARIABLE), data)
    with open(os.environ[PATH_VARIABLE], "ab", buffering=0) as file:
        file.write(json.dumps(event).encode() + b"\n")


@contextlib.contextmanager
def run(key=None, /, **data):
    record("start", key, **data)
    try:
        yield
    except BaseException as error:
        record("abort", key, error=type(error).__name__)
        raise
    record("end", key)


def gate_is_open(name):
    return _gate(os.environ[PATH_VARIABLE], name).exists()


def pass_gate(name):
    while not gate_is_open(name):
        time.sleep(0.02)


def _gate(ledger_path, name):
    return Path(f"{ledger_path}.gate-{name}")


class Ledger:
    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()
        self._events = []
        self._offset = 0

    def events(self, kind=None, key=None):
        self._read_new()
        return [e for e in self._events if kind in (None, e.kind) and key in (None, e.key)]

    def keys(self, kind):
        return [event.key for event in self.events(kind)]

    def count(self, kind, key=None):
        return len(self.events(kind, key))

    def wait_for(self, kind, key=None, *, count=1, timeout=PATIENCE):
        """Return the matching events once there are at least `count`."""
        what = f"{count} {kind!r} event(s)" + ("" if key is None else f" of {key!r}")
        wait_until(lambda: self.count(kind, key) >= count, what, timeout=timeout)
        return self.events(kind, key)

    def open_gate(self, name):
        _gate(self.path, name).touch()

    def _read_new(self):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole_lines + newline)
        self._events += [Event(*json.loads(line)) for line in whole_lines.splitlines()]
