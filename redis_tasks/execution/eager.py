"""`EAGER`: jobs run in their sender, with no Redis and no waiting, and failures are raised."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from time import time_ns
from typing import NoReturn

import msgspec

from redis_tasks.app.application import App
from redis_tasks.execution.attempt import Attempt, AttemptContext
from redis_tasks.execution.inline import MAX_WAITS, decode_one, endless, run_here
from redis_tasks.protocol.commands import Completion, FollowUp, OutgoingJob, Route
from redis_tasks.protocol.transport import NO_MERGES, JobRecord, JobStore, MergedIds
from redis_tasks.utils.clock import now_ms

_MAX_RECORDS = 10_000


class EagerTransport:
    is_durable = False
    runs_jobs = True

    def __init__(self, app: App) -> None:
        self._app = app
        self._hashes: defaultdict[str, dict[str, bytes]] = defaultdict(dict)

    def send(self, parcels: Sequence[OutgoingJob]) -> MergedIds:
        line: deque[OutgoingJob] = deque()
        blocked: dict[str, OutgoingJob] = {}
        for parcel in parcels:
            if parcel.route and parcel.route.after:
                blocked[parcel.id] = parcel
            else:
                line.append(parcel)
        seen: set[str] = set()
        failures = []
        while line:
            parcel = line.popleft()
            route = parcel.route or Route(parcel.id)
            if route.readers:
                inputs_due = (Route(step.id, input=step.position) for step in route.readers)
                line.extend(OutgoingJob(parcel.queue, r.id, parcel.body, r) for r in inputs_due)
            elif route.input and (step := blocked.get(route.id)) and step.route:
                inputs = self._hashes[f"inputs:{route.id}"]
                inputs[str(route.input)] = parcel.body
                if len(inputs) == step.route.after:
                    line.append(step)
            elif not (route.input or route.cancel or parcel.id in seen):
                seen.add(parcel.id)
                if route.keep:
                    self._hashes[f"job:{parcel.id}"]["job"] = parcel.body
                ending, failure = self._run_to_its_end(parcel)
                failures += [failure] if failure else []
                line.extend(self._finish(parcel.id, ending))
        for job_id in blocked:
            self._hashes.pop(f"inputs:{job_id}", None)
        if failures:
            raise failures[0]
        return NO_MERGES

    def expire_markers(self, jobs: Sequence[OutgoingJob]) -> None:
        pass

    def cancel(self, job_id: str) -> bool:
        return False

    def store(self, queue: str) -> JobStore:
        return self

    def watch(self, job_id: str, ended: Callable[[], object]) -> NoReturn:
        raise TimeoutError(f"job {job_id} hasn't run, and in a test only drain() runs it")

    def get_status(self, job_id: str, watched: bool = False) -> JobRecord | None:
        fields = self._hashes.get(f"job:{job_id}", {})
        if "status" not in fields:
            return None
        return JobRecord(
            job_id, fields["status"].decode(), fields["outcome"], fields.get("progress")
        )

    def save(self, consumer: str, claimed_at: int, name: str, field: str, value: bytes) -> bool:
        self._hashes[name][field] = value
        return True

    def load(self, name: str, field: str) -> bytes | None:
        return self._hashes.get(name, {}).get(field)

    def fields(self, name: str) -> dict[str, bytes]:
        return dict(self._hashes.get(name, {}))

    def inputs(self, job_id: str, count: int) -> Iterator[bytes | None]:
        return (self.load(f"inputs:{job_id}", str(position)) for position in range(1, count + 1))

    def _run_to_its_end(
        self, parcel: OutgoingJob
    ) -> tuple[Completion | None, BaseException | None]:
        host, body, snoozes = (
            AttemptContext(self._app, parcel.queue, "eager"),
            parcel.body,
            0,
        )
        while snoozes <= MAX_WAITS:
            run = Attempt(body, queue=parcel.queue, host=host)
            decode_one(run)
            failure = run_here(run, now_ms())
            assert run.settlement
            if not run.settlement.ops.place or (failure and not run.failed):
                return run.settlement.ops.completion, failure
            body, snoozes = run.settlement.body or body, snoozes + (not run.failed)
        return None, endless(run)

    def _finish(self, job_id: str, ending: Completion | None) -> list[OutgoingJob]:
        self._hashes.pop(f"state:{job_id}", None)
        if ending is None:
            return []
        if ending.ttl and ending.status and ending.outcome:
            record = {"status": ending.status.encode(), "outcome": ending.outcome.encode()}
            self._hashes[f"job:{job_id}"].update(record, ended=b"%d" % (time_ns() // 1000))
            if len(self._hashes) > _MAX_RECORDS:
                del self._hashes[next(name for name in self._hashes if name.startswith("job:"))]
        elsewhere = [
            msgspec.json.decode(text, type=FollowUp) for text in (*ending.elsewhere, *ending.shared)
        ]
        return [message.to_outgoing() for message in (*ending.here, *elsewhere)]
