"""The transport for `EAGER`: jobs run in their sender, with no Redis and no waiting."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import msgspec

from redis_tasks.app.application import App
from redis_tasks.execution.attempt import Attempt, AttemptContext
from redis_tasks.execution.inline import MAX_WAITS, decode_inline, endless, run_inline
from redis_tasks.execution.outcome import Kind
from redis_tasks.protocol.commands import Completion, FollowUp, OutgoingJob, Route
from redis_tasks.protocol.transport import NO_MERGES, JobRecord, MergedIds
from redis_tasks.utils.clock import now_ms, now_us

_MAX_HASHES = 10_000  # past this, the oldest status records are dropped


class MemoryStore:
    """A `JobStore` for all queues, which holds the same hashes as Redis would."""

    def __init__(self) -> None:
        self.hashes: defaultdict[str, dict[str, bytes]] = defaultdict(dict)

    def get_status(self, job_id: str, watched: bool = False) -> JobRecord | None:
        fields = self.hashes.get(f"job:{job_id}", {})
        if "status" not in fields:
            return None
        status, outcome = fields["status"].decode(), fields["outcome"]
        return JobRecord(job_id, status, outcome, fields.get("progress"))

    def save(self, consumer: str, claimed_at: int, name: str, field: str, value: bytes) -> bool:
        self.hashes[name][field] = value
        return True

    def load(self, name: str, field: str) -> bytes | None:
        return self.hashes.get(name, {}).get(field)

    def fields(self, name: str) -> dict[str, bytes]:
        return dict(self.hashes.get(name, {}))

    def inputs(self, job_id: str, count: int) -> Iterator[bytes | None]:
        return (self.load(f"inputs:{job_id}", str(position)) for position in range(1, count + 1))

    def record_end(self, job_id: str, status: str, outcome: str) -> None:
        record = {"status": status.encode(), "outcome": outcome.encode(), "ended": b"%d" % now_us()}
        self.hashes[f"job:{job_id}"].update(record)
        if len(self.hashes) > _MAX_HASHES:
            del self.hashes[next(name for name in self.hashes if name.startswith("job:"))]


class EagerTransport:
    runs_jobs = True

    def __init__(self, app: App) -> None:
        self._app, self._store = app, MemoryStore()

    def send(self, jobs: Sequence[OutgoingJob]) -> MergedIds:
        """Run the jobs and their follow-ups, as lib/accept.lua would order them.

        The first failure is raised at the end.
        """
        hashes = self._store.hashes
        blocked = {job.id: job for job in jobs if job.route and job.route.after}
        pending = deque(job for job in jobs if job.id not in blocked)
        done: set[str] = set()
        failures = []
        while pending:
            job = pending.popleft()
            route = job.route or Route(job.id)
            if route.readers:
                for reader in route.readers:
                    pending.append(
                        OutgoingJob(job.queue, reader.id, job.body, Route.for_input(reader))
                    )
            elif route.input and (step := blocked.get(route.id)) and step.route:
                inputs = hashes[f"inputs:{route.id}"]
                inputs[str(route.input)] = job.body
                if len(inputs) == step.route.after:
                    pending.append(step)
            elif not (route.input or route.cancel or job.id in done):
                done.add(job.id)
                if route.keep:
                    hashes[f"job:{job.id}"]["job"] = job.body
                completion, failure = self._run_to_the_end(job)
                failures += [failure] if failure else []
                hashes.pop(f"state:{job.id}", None)
                pending.extend(self._complete(completion) if completion else ())
        for job_id in blocked:
            hashes.pop(f"inputs:{job_id}", None)
        if failures:
            raise failures[0]
        return NO_MERGES

    def expire_markers(self, jobs: Sequence[OutgoingJob]) -> None:
        """Do nothing, since this transport keeps no markers."""

    def cancel(self, job_id: str) -> bool:
        return False  # the job has run already

    def store(self, queue: str) -> MemoryStore:
        return self._store

    def watch(self, job_id: str, ended: Callable[[], object]) -> NoReturn:
        raise TimeoutError(f"job {job_id} hasn't run, and under EAGER nothing will run it")

    def _run_to_the_end(self, job: OutgoingJob) -> tuple[Completion | None, BaseException | None]:
        """Run attempt after attempt, skipping the waits between them."""
        context, body, waits = AttemptContext(self._app, job.queue, "eager"), job.body, 0
        while waits <= MAX_WAITS:
            attempt = Attempt(body)
            decode_inline(attempt, context, now_ms())
            failure = run_inline(attempt)
            outcome, settlement = attempt.outcome, attempt.settlement
            assert outcome and settlement
            if outcome.is_final or outcome.kind is Kind.DEFERRED:  # no other release will come
                return settlement.ops.completion, failure
            body = settlement.body or body
            waits += outcome.kind is not Kind.RETRY
        return None, endless(attempt)

    def _complete(self, completion: Completion) -> list[OutgoingJob]:
        """Record the job's end, and return its follow-ups."""
        if completion.ttl and completion.status and completion.outcome:
            self._store.record_end(completion.id, completion.status, completion.outcome)
        encoded = (*completion.elsewhere, *completion.shared)
        elsewhere = [msgspec.json.decode(text, type=FollowUp) for text in encoded]
        return [follow_up.to_outgoing() for follow_up in (*completion.here, *elsewhere)]
