"""Look at the queues and repair them. The command line and the dashboard are built on this."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec

from redis_tasks import envelope, values
from redis_tasks.arguments import show
from redis_tasks.broker.inventory import Inventory, Stored
from redis_tasks.broker.messages import Parcel, Route
from redis_tasks.broker.producer import batches
from redis_tasks.envelope import NO_CONTROL, NO_PAST, Envelope, Error, Past, amend, now_ms
from redis_tasks.errors import ConfigurationError
from redis_tasks.integration import current
from redis_tasks.job import get_job
from redis_tasks.registry import registry

STATES = ("ready", "scheduled", "running", "dead")
_BATCH = 200

Progress = Callable[[int], None]


@dataclass(frozen=True, slots=True)
class JobInfo:
    id: str
    task: str
    queue: str
    state: str
    args: dict[str, Any]
    attempt: int
    time: datetime | None  # when it became or becomes due; for a dead job, when it died
    error: str | None = None  # "Type: message"
    traceback: str = ""
    earlier_errors: tuple[Error, ...] = ()
    body: bytes = field(default=b"", repr=False)


def queues() -> list[str]:
    """Every queue that has been used, or that an imported task names."""
    named = {task.plan().options.queue for task in registry.values()}
    return sorted({"default", *named, *current().broker.known_queues()})


def status() -> dict[str, Any]:
    """Each queue's counts and latency, and the live workers."""
    report: dict[str, Any] = {}
    workers: dict[str, dict[str, Any]] = {}
    for queue in queues():
        counts = current().broker.inventory(queue).counts()
        processes = [msgspec.json.decode(description) for description in counts.workers]
        for process in processes:
            _merge_process(workers, process, queue)
        due = min(filter(None, (_read(head).at for head in counts.heads)), default=0)
        report[queue] = {
            "ready": counts.ready,
            "scheduled": counts.scheduled,
            "running": counts.running,
            "dead": counts.dead,
            "latency": round(max(0.0, counts.now / 1e6 - due / 1e3), 3) if due else 0.0,
            "paused": bool(counts.paused),
            "workers": len({process["id"] for process in processes}),
        }
    return {"queues": report, "workers": list(workers.values())}


def jobs(
    state: str, *, queue: str | None = None, task: str | None = None, error: str | None = None
) -> Iterator[JobInfo]:
    """The jobs in a state, read page by page. `error` is a part of "Type: message", in any case."""
    state = state.strip().lower()
    if state not in STATES:
        raise ConfigurationError(f"the state must be one of {', '.join(STATES)}, not {state!r}")
    wanted = _filter(task, error)
    return (
        job
        for name in _queues_named(queue)
        for stored in _stored(current().broker.inventory(name), state, task)
        if wanted(job := _describe(stored, name, state))
    )


def retry(
    *ids: str,
    all: bool = False,
    queue: str | None = None,
    task: str | None = None,
    error: str | None = None,
    progress: Progress | None = None,
) -> int:
    """Send dead jobs again, from their first attempt: those named, or `all` that match."""
    return _apply(_revive, _dead(ids, all, queue, task, error), progress)


def delete(
    *ids: str,
    all: bool = False,
    queue: str | None = None,
    task: str | None = None,
    error: str | None = None,
    progress: Progress | None = None,
) -> int:
    """Delete dead jobs for good: those named, or `all` that match."""
    return _apply(_delete, _dead(ids, all, queue, task, error), progress)


def cancel(job_id: str) -> bool:
    """Cancel a job in any state. False if it is known to have ended."""
    return get_job(job_id).cancel()


def pause(queue: str) -> None:
    """Workers start no more of the queue's jobs. It still takes new ones."""
    current().broker.inventory(*_queues_named(queue or " ")).set_paused(True)


def resume(queue: str) -> None:
    current().broker.inventory(*_queues_named(queue or " ")).set_paused(False)


def _merge_process(workers: dict[str, dict[str, Any]], process: dict[str, Any], queue: str) -> None:
    child, running = process.pop("child"), process.pop("running")
    lists: dict[str, list[Any]] = {"queues": [], "processes": [], "running": []}
    worker = workers.setdefault(process["id"], process | lists)
    if queue not in worker["queues"]:
        worker["queues"].append(queue)
    if child not in worker["processes"]:
        worker["processes"].append(child)
        worker["running"] += running


def _queues_named(queue: str | None) -> list[str]:
    try:
        return [values.key_part(queue)] if queue else queues()
    except ValueError as error:
        raise ConfigurationError(f"queue: {error}") from None


def _filter(task: str | None, error: str | None) -> Callable[[JobInfo], bool]:
    name, part = (task or "").strip(), (error or "").strip().lower()
    return lambda job: name in ("", job.task) and part in (job.error or "").lower()


def _stored(inventory: Inventory, state: str, task: str | None) -> Iterable[Stored]:
    if state == "dead" and task:
        kinds = [k for k, *_ in inventory.dead_kinds() if msgspec.json.decode(k)[0] == task.strip()]
        return (stored for kind in kinds for stored in inventory.dead(kind))
    stored: Iterable[Stored] = getattr(inventory, state)()
    return stored


def _read(body: bytes) -> Envelope:
    try:
        return envelope.decode(body)
    except envelope.Unreadable:
        return Envelope("", msgspec.Raw(body))


def _describe(stored: Stored, queue: str, state: str) -> JobInfo:
    job = _read(stored.body)
    past = job.past or NO_PAST
    errors = (
        (*past.errors, msgspec.json.decode(stored.error, type=Error))
        if stored.error
        else past.errors
    )
    last = errors[-1] if errors else None
    seconds = stored.time / 1e6 if stored.time else job.at / 1e3
    return JobInfo(
        id=stored.id or job.id,
        task=registry[job.task].name if job.task in registry else job.task,
        queue=queue,
        state=state,
        args=show(job.args),
        attempt=past.attempt,
        time=datetime.fromtimestamp(seconds, UTC) if 0 < seconds < 1e11 else None,
        error=f"{last.type}: {last.message}".removesuffix(": ") if last else None,
        traceback=last.traceback if last else "",
        earlier_errors=errors[:-1],
        body=stored.body,
    )


def _dead(
    ids: tuple[str, ...], everything: bool, queue: str | None, task: str | None, error: str | None
) -> Iterator[JobInfo]:
    if bool(ids) == everything:
        raise ConfigurationError("name the jobs by their ids, or ask for all, but not both")
    if everything:
        return jobs("dead", queue=queue, task=task, error=error)
    wanted, names = _filter(task, error), _queues_named(queue)
    return (
        job
        for job_id in dict.fromkeys(map(str.strip, ids))
        for name in names
        if (stored := current().broker.inventory(name).find_dead(job_id))
        if wanted(job := _describe(stored, name, "dead"))
    )


def _apply(
    change: Callable[[Inventory, list[Parcel]], int],
    dead: Iterator[JobInfo],
    progress: Progress | None,
) -> int:
    changed = 0
    while page := [Parcel(j.queue, j.id, j.body) for j in islice(dead, _BATCH)]:
        for batch in batches(page):
            changed += change(current().broker.inventory(batch[0].queue), batch)
        if progress:
            progress(changed)
    return changed


def _revive(inventory: Inventory, parcels: list[Parcel]) -> int:
    for parcel in parcels:
        job = _read(parcel.body)
        parcel.route = Route.under(job.control or NO_CONTROL, parcel.id)
        if job.id:  # it may have a cursor and steps to resume from
            parcel.body = amend(parcel.body, past=Past(started=True), expires=None, at=now_ms())
    return inventory.revive(parcels)


def _delete(inventory: Inventory, parcels: list[Parcel]) -> int:
    return inventory.delete_dead([parcel.id for parcel in parcels])
