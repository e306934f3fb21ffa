"""The measurements. Each is the same for every contender, and returns named figures."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.processes import Process
from benchmarks.trial import Figures, Trial

IDLE_WINDOW = 10


def drain(trial: Trial) -> Figures:
    """Fill the queue, then start a worker. The clock starts once a tenth of the jobs have run."""
    trial.send("fill", direct=True)
    with trial.worker() as worker:
        # Each process counts its own jobs, so all but one may stop short of their last mark.
        count = trial.jobs // trial.stride - (trial.case.processes - 1)
        marks = sorted(trial.marks(worker, count))[count // 10 :]
        return {
            "rate": (len(marks) - 1) * trial.stride * 1e9 / (marks[-1] - marks[0]),
            "pss": worker.megabytes("smaps_rollup", "Pss"),
            "peak_rss": worker.megabytes("status", "VmHWM"),
        }


def flow(trial: Trial) -> Figures:
    """Measure from the first send to the end of the last job, with the worker already up."""
    with trial.worker() as worker:
        sent = trial.send("flow", worker=worker)
        ended = max(trial.marks(worker, 1 + trial.jobs // trial.stride))
    seconds = (ended - sent["started"]) / 1e9 - sent["delay"]
    return {"rate": trial.jobs / seconds, "send_rate": sent["send_rate"]}


def send(trial: Trial) -> Figures:
    """Send with no worker running, and measure the rate and the memory that Redis uses."""
    if not trial.case.jobs:
        trial.jobs = trial.contender.sends
    sent = trial.send("send")
    weighing = trial.lab.redis.pipeline(transaction=False)
    for key in set(trial.lab.redis.scan_iter(count=1000)):
        weighing.memory_usage(key, samples=0)
    return {"rate": sent["send_rate"], "bytes": sum(weighing.execute()) / sent["sent"]}


def first_send(trial: Trial) -> Figures:
    """Time Django's set-up, the import of the library and the tasks, and the first send."""
    return trial.send("first_send")


def pickup(trial: Trial) -> Figures:
    """Measure from just before the send to the first line of the job."""
    with trial.worker() as worker:
        trial.send("trickle", worker=worker)
        waits = [mark / 1e6 for mark in trial.marks(worker, 1 + trial.jobs)[1:]]
    return {"p50": statistics.median(waits), "p90": statistics.quantiles(waits, n=10)[-1]}


@contextmanager
def idle_worker(trial: Trial, settle: float) -> Iterator[Process]:
    trial.send("fill")
    with trial.worker() as worker:
        trial.marks(worker, trial.jobs)
        time.sleep(settle)
        yield worker


def idle_traffic(trial: Trial) -> Figures:
    assert trial.relay
    with idle_worker(trial, settle=1):
        before = trial.relay.requests
        time.sleep(IDLE_WINDOW)
        return {"rate": (trial.relay.requests - before) / IDLE_WINDOW}


def idle_exit(trial: Trial) -> Figures:
    with idle_worker(trial, settle=0.3) as worker:
        started = time.monotonic()
        worker.terminate()
        worker.wait_until(lambda: worker.returncode == 0, interval=0.001)
        return {"seconds": time.monotonic() - started}
