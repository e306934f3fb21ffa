"""Turns what each queue knows about processes into lists of live and of departed workers."""

import time
from collections import Counter
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from msgspec.json import decode

from redis_tasks.broker.counts import Counts
from redis_tasks.protocol.message import queue_of

Worker = dict[str, Any]
_LISTED_FOR = 3600
_MAX_JOBS = 20
_SILENT_AFTER = 5.0  # a live worker reports every 2 seconds


def live(by_queue: Mapping[str, Counts]) -> list[Worker]:
    workers: dict[str, Worker] = {}
    latest: dict[tuple[str, int], Worker] = {}  # a quiet queue has old descriptions
    for queue, counts in by_queue.items():
        for process in map(decode, counts.workers):
            process.setdefault("seen", counts.now / 1e6)
            key = process["id"], process["child"]
            latest[key] = max(latest.get(key, process), process, key=itemgetter("seen"))
            queues = workers.setdefault(process["id"], {"queues": []})["queues"]
            if queue not in queues[-1:]:
                queues.append(queue)
    for process in sorted(latest.values(), key=itemgetter("seen")):
        worker = workers[process["id"]]
        worker.setdefault("processes", []).append(process.pop("child"))
        worker.setdefault("running", []).extend(process.pop("running"))
        worker.update(process, silent=time.time() - process["seen"] > _SILENT_AFTER)
    return list(workers.values())


def departed(by_queue: Mapping[str, Counts]) -> list[Worker]:
    """Return the workers that have stopped or were lost, and the processes that have crashed."""
    found: dict[tuple[Any, ...], Worker] = {}
    for queue, counts in by_queue.items():
        for process, ending, left in map(decode, counts.gone):
            _add_jobs(_entry(found, queue, process | ending, counts), left or [])
        for described, held in counts.lapsed:
            process = decode(described) | {"fate": "lost", "cause": "went silent"}
            if held or process.get("seen", 0) > counts.now / 1e6 - _LISTED_FOR:
                worker = _entry(found, queue, process, counts)
                worker["held"] += held
                own = [job for job in process["running"] if held and queue_of(job["id"]) == queue]
                listed = [{"id": job["id"], "task": job["task"], "fate": "held"} for job in own]
                worker["jobs"] = (worker["jobs"] + listed)[:_MAX_JOBS]
    return sorted(found.values(), key=lambda worker: worker["seen"], reverse=True)


def _entry(found: dict[Any, Worker], queue: str, process: Worker, counts: Counts) -> Worker:
    key = process["id"], process["fate"], process["fate"] == "crashed" and process["child"]
    facts = {name: process[name] for name in ("id", "host", "pid", "since", "fate", "cause")}
    empty = {"queues": [], "seen": 0, "held": 0, "counts": {}, "jobs": []}
    worker = found.setdefault(key, facts | empty)
    worker["seen"] = max(worker["seen"], process.get("seen", counts.now / 1e6))
    if queue not in worker["queues"][-1:]:
        worker["queues"].append(queue)
    return worker


def _add_jobs(worker: Worker, notes: list[str]) -> None:
    """Add what `note_left` in lib/settle.lua has written."""
    counts = Counter[str](worker["counts"])
    for name, value in zip(notes[::2], notes[1::2], strict=True):
        if name.startswith("#"):
            counts[name[1:]] += int(value)
        elif len(worker["jobs"]) < _MAX_JOBS:
            worker["jobs"].append(decode(name) | {"fate": value})
    worker["counts"] = dict(counts)
