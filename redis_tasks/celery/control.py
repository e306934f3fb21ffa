"""Answers Celery's remote control from what Redis knows, without asking any worker."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from celery import states
from kombu.exceptions import KombuError
from kombu.matcher import match
from kombu.serialization import prepare_accept_content
from kombu.utils.functional import maybe_list

from redis_tasks.app.application import current_app
from redis_tasks.broker.inspector import QueueInspector
from redis_tasks.broker.job_sets import StoredJob
from redis_tasks.celery import message as messages
from redis_tasks.celery.destination import keeps_own_broker, our_app
from redis_tasks.celery.revocations import names_of, stamp_names
from redis_tasks.errors import ConfigurationError
from redis_tasks.utils.log import first_line, log

_MAX_LISTED = 1000
_NOT_STARTED = (states.PENDING, states.RECEIVED, states.RETRY, states.REJECTED)

Worker = dict[str, Any]  # an entry of `admin.status()["workers"]`


class ControlMixin:
    """Takes the place of the broker in `app.control`. `inspect()` goes through `broadcast` too."""

    app: Any

    def broadcast(
        self,
        command: str,
        arguments: dict[str, Any] | None = None,
        destination: Any = None,
        connection: Any = None,
        reply: bool = False,
        timeout: float = 1.0,
        limit: int | None = None,
        callback: Callable[[Any], Any] | None = None,
        channel: Any = None,
        pattern: str | None = None,
        matcher: str | None = None,
        **more_arguments: Any,
    ) -> list[dict[str, Any]] | None:
        if self.app.conf.task_always_eager or our_app().transport.runs_jobs:
            return [] if reply else None  # there is no worker, and no job waits
        if keeps_own_broker(self.app, our_app()):
            given = command, arguments, destination, connection, reply, timeout, limit, callback
            broadcast = super().broadcast  # type: ignore[misc]
            return broadcast(*given, channel, pattern, matcher, **more_arguments)  # type: ignore[no-any-return]
        answer = _prepare(self.app, command, {**(arguments or {}), **more_arguments})
        if not (reply and answer):
            return [] if reply else None
        replies = [
            {name: answer(name, worker)}
            for name, worker in _workers().items()
            if name in (maybe_list(destination) or [name])
            and (not (pattern and matcher) or match(name, pattern, matcher))
        ][:limit]
        if callback:
            for each in replies:
                callback(each)
        return replies

    def purge(self, connection: Any = None) -> int:
        """Cancel the Celery jobs that are ready to run, and return how many there were."""
        if keeps_own_broker(self.app, our_app()):
            return int(super().purge(connection))  # type: ignore[misc]
        count = 0
        for inspector in _inspectors():
            stored = (job for job_set in inspector.ready() for job in inspector.read(job_set))
            ids = [each.id for each in stored if each.job.celery_id and each.state == "ready"]
            count += sum(map(inspector.cancel, ids))
        return count

    discard_all = purge


def worker_key(host: str, supervisor_pid: int) -> str:
    return f"{host}:{supervisor_pid}"


def _prepare(
    app: Any, command: str, arguments: dict[str, Any]
) -> Callable[[str, Worker], Any] | None:
    """Carry out a command, and return the function that gives one worker's reply."""
    match command:
        case "ping":
            return lambda name, worker: {"ok": "pong"}
        case "revoke":
            ids = list(map(str, maybe_list(arguments["task_id"]) or ()))
            _revoke(app, ids, ids, arguments.get("terminate"))
            return lambda name, worker: {"ok": f"tasks {set(ids)} flagged as revoked"}
        case "revoke_by_stamped_headers":
            headers, terminate = arguments["headers"], arguments.get("terminate")
            if isinstance(headers, list):
                headers = dict(header.split("=", 1) for header in headers)
            found = _revoke(app, list(stamp_names(headers)), [], terminate)
            done = "revoked" if found else "were not terminated"
            done = done if terminate else "flagged as revoked, but not terminated"
            return lambda name, worker: {"ok": f"headers {headers} {done}"}
        case "active":
            return lambda name, worker: list(_active(app, name, worker, arguments.get("safe")))
        case "query_task":
            return lambda name, worker: {
                info["id"]: ["active", info]
                for info in _active(app, name, worker, safe=False)
                if info["id"] in arguments["ids"]
            }
        case "scheduled":
            listed: set[str] = set()  # each job is reported by the first worker of its queue
            return lambda name, worker: list(_scheduled(app, name, worker, listed))
        case "reserved":
            return lambda name, worker: []  # a worker holds no job that it isn't about to start
        case "registered":
            return lambda name, worker: msgspec.json.decode(_facts(worker).get("tasks", b"[]"))
        case "stats":
            return lambda name, worker: _stats(worker)
        case "active_queues":
            return lambda name, worker: [{"name": queue} for queue in worker["queues"]]
        case "revoked":
            return lambda name, worker: current_app().broker.celery.revoked(_MAX_LISTED)
        case (
            "hello" | "enable_events"
        ):  # an old `celery worker` and Flower send these as they start
            return None
    raise ConfigurationError(
        f"an adopted Celery app has no remote command {command!r}. docs/migrating.md lists those "
        "that work."
    )


def _revoke(app: Any, names: list[str], ids: Collection[str], terminate: Any) -> bool:
    """Revoke tasks by these names, and return whether any of them is running."""
    current_app().broker.celery.revoke(names)
    running, wanted = set[str](), set(names)
    for inspector, stored in _held():
        if not wanted.isdisjoint(names_of(messages.load_envelope(stored.job).headers)):
            running.add(stored.job.celery_id)
            if terminate:
                inspector.cancel(stored.id)
    for task_id in set(ids) - running if app.conf.result_backend else ():
        try:
            if app.backend.get_state(task_id) in _NOT_STARTED:
                app.backend.mark_as_revoked(task_id, "revoked")
        except Exception as error:  # the worker that claims the job records it too
            log.warning(
                "task %s is revoked, but not yet in the backend: %s", task_id, first_line(error)
            )
    return bool(running)


def _inspectors() -> list[QueueInspector]:
    broker = current_app().broker
    return list(map(broker.inspector, sorted(broker.known_queues())))


def _held() -> Iterator[tuple[QueueInspector, StoredJob]]:
    """Yield the Celery jobs that workers have claimed."""
    for inspector in _inspectors():
        for job_set in inspector.running():
            yield from ((inspector, each) for each in inspector.read(job_set) if each.job.celery_id)


def _workers() -> dict[str, Worker]:
    """Return the live workers by the names that Celery would give them."""
    from redis_tasks import admin  # a sender has no use for it

    named: dict[str, Worker] = {}
    for worker in sorted(admin.status()["workers"], key=lambda each: each["since"]):
        name = f"celery@{worker['host']}"
        named[f"celery{worker['pid']}@{worker['host']}" if name in named else name] = worker
    return named


def _facts(worker: Worker) -> dict[str, bytes]:
    return current_app().broker.celery.worker(worker_key(worker["host"], worker["pid"]))


def _stats(worker: Worker) -> dict[str, Any]:
    counts = _facts(worker).items()
    return {
        "total": {key.removeprefix("total:"): int(n) for key, n in counts if key != "tasks"},
        "pid": worker["pid"],
        "uptime": round(time.time() - worker["since"]),
        "pool": {
            "implementation": "redis_tasks",
            "max-concurrency": len(worker["processes"]) * worker["threads"],
            "processes": worker["processes"],
        },
    }


def _active(app: Any, name: str, worker: Worker, safe: Any) -> Iterator[dict[str, Any]]:
    seconds = {job["id"]: job["seconds"] for job in worker["running"]}
    for inspector in map(current_app().broker.inspector, worker["queues"]):
        processes = inspector.hash("workers")
        for job_set in inspector.running():
            process = msgspec.json.decode(
                processes.get(job_set.name.partition(":")[2].encode(), b"{}")
            )
            for stored in inspector.read(job_set) if process.get("id") == worker["id"] else ():
                if stored.job.celery_id:
                    started = time.time() - seconds.get(stored.id, 0)
                    info = _info(app, name, stored, safe)
                    yield info | {"time_start": started, "worker_pid": process["child"]}


def _scheduled(app: Any, name: str, worker: Worker, listed: set[str]) -> Iterator[dict[str, Any]]:
    for queue in set(worker["queues"]) - listed:
        listed.add(queue)
        inspector = current_app().broker.inspector(queue)
        for stored in islice(inspector.read(inspector.scheduled()), _MAX_LISTED):
            if stored.job.celery_id:
                eta = messages.load_envelope(stored.job).headers.get("eta")
                yield {"eta": eta, "priority": 6, "request": _info(app, name, stored, safe=False)}


def _info(app: Any, hostname: str, stored: StoredJob, safe: Any) -> dict[str, Any]:
    """Describe a job as Celery's `Request.info` does."""
    envelope = messages.load_envelope(stored.job)
    headers = envelope.headers
    args, kwargs = headers.get("argsrepr"), headers.get("kwargsrepr")
    if not safe:
        with suppress(KombuError):
            accept = prepare_accept_content(app.conf.accept_content)
            args, kwargs, _ = messages.load(stored.job, envelope, accept).body
    return {
        "id": headers["id"],
        "name": headers.get("shadow") or headers["task"],
        "type": headers["task"],
        "args": args,
        "kwargs": kwargs,
        "hostname": hostname,
        "time_start": None,
        "acknowledged": False,
        "delivery_info": envelope.delivery_info,
        "worker_pid": None,
    }
