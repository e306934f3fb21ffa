"""The measurements. Each is the same for every contender, and returns named figures."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import servers
from benchmarks.processes import Process
from benchmarks.trial import Figures, Trial

IDLE_WINDOW = 10


def drain(trial: Trial) -> Figures:
    """Fill the queue, then start a worker. The clock starts once a tenth of the jobs have run."""
    at_start = trial.lab.redis_cpu()
    trial.send("fill", direct=True)
    when_full = trial.lab.redis_cpu()
    with trial.worker() as worker:
        # Each process counts its own jobs, so all but one may stop short of their last mark.
        count = trial.jobs // trial.stride - (trial.processes - 1)
        marks = sorted(trial.marks(worker, count))[count // 10 :]
        figures = {
            "rate": (len(marks) - 1) * trial.stride * 1e9 / (marks[-1] - marks[0]),
            "pss": worker.megabytes("smaps_rollup", "Pss"),
            "peak_rss": worker.megabytes("status", "VmHWM"),
        }
    at_end = trial.lab.redis_cpu()
    return figures | {
        "fill_cpu": (when_full - at_start) / trial.jobs,
        "drain_cpu": (at_end - when_full) / trial.jobs,
        **shard_load(trial, at_end - at_start),
    }


def drain_cluster(trial: Trial) -> Figures:
    """Drain a Cluster. The CPU time is the busiest shard's, divided by the jobs of all shards."""
    with servers.redis_cluster(trial.case.shards) as (trial.cluster_url, nodes):
        at_start = list(map(servers.cpu_time, nodes))
        rate = drain(trial)["rate"]
        used = [servers.cpu_time(node) - cpu for node, cpu in zip(nodes, at_start, strict=True)]
    return {"rate": rate, "share": 100 * max(used) / sum(used), **shard_load(trial, max(used))}


def shard_load(trial: Trial, cpu: float) -> Figures:
    """Return Redis's CPU time per job, and the rate at which that would fill its one thread."""
    return {"cpu": cpu / trial.jobs, "shard_rate": trial.jobs * 1e6 / cpu}


def flow(trial: Trial) -> Figures:
    """Measure from the first send to the end of the last job, with the worker already up."""
    at_start = trial.lab.redis_cpu()
    with trial.worker() as worker:
        sent = trial.send("flow", worker=worker)
        ended = max(trial.marks(worker, 1 + trial.jobs // trial.stride))
    load = shard_load(trial, trial.lab.redis_cpu() - at_start)
    seconds = (ended - sent["started"]) / 1e9 - sent["delay"]
    return {"rate": trial.jobs / seconds, "send_rate": sent["send_rate"], **load}


def commands(trial: Trial) -> Figures:
    """Let the jobs die, send as many again, and time each command line in milliseconds."""
    trial.send("fill")
    with trial.worker() as worker:
        trial.marks(worker, trial.jobs // trial.stride)
    trial.send("fill")
    return trial.send("commands")


def send(trial: Trial) -> Figures:
    """Send with no worker running, and measure the rate and the memory that Redis uses."""
    if not trial.case.jobs:
        trial.jobs = trial.contender.sends
    at_start = trial.lab.redis_cpu()
    sent = trial.send("send")
    cpu = trial.lab.redis_cpu() - at_start
    weighing = trial.lab.redis.pipeline(transaction=False)
    for key in set(trial.lab.redis.scan_iter(count=1000)):
        weighing.memory_usage(key, samples=0)
    return {
        "rate": sent["send_rate"],
        "bytes": sum(weighing.execute()) / sent["sent"],
        "send_cpu": cpu / sent["sent"],
    }


def first_send(trial: Trial) -> Figures:
    """Time Django's set-up, the import of the library and the tasks, and the first send."""
    return trial.send("first_send")


def pickup(trial: Trial) -> Figures:
    """Measure from just before the send to the first line of the job."""
    with trial.worker() as worker:
        trial.send("trickle", worker=worker)
        waits = [mark / 1e6 for mark in trial.marks(worker, 1 + trial.jobs)[1:]]
    return {"p50": statistics.median(waits), "p99": statistics.quantiles(waits, n=100)[-1]}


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


def idle_load(trial: Trial) -> Figures:
    """Ask Redis what an idle worker costs it. The harness's own share is subtracted."""
    info = trial.lab.redis.info
    others = info("clients")["connected_clients"]
    with idle_worker(trial, settle=5):
        before = info()
        time.sleep(IDLE_WINDOW)
        after = info()
    commands = after["total_commands_processed"] - before["total_commands_processed"] - 1
    return {"connections": after["connected_clients"] - others, "rate": commands / IDLE_WINDOW}


def idle_exit(trial: Trial) -> Figures:
    with idle_worker(trial, settle=0.3) as worker:
        started = time.monotonic()
        worker.terminate()
        worker.wait_until(lambda: worker.returncode == 0, interval=0.001)
        return {"seconds": time.monotonic() - started}
