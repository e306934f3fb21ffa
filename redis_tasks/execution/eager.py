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
from redis_tasks.protocol.transport import JobRecord, MergedIds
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

    def receive(self, job_id: str, name: str) -> bytes | None:
        if self.load(f"state:{job_id}", f"wait:{name}"):
            self.hashes[f"notes:{job_id}"].setdefault(name, b"")
        return self.load(f"notes:{job_id}", name)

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
        self._blocked: dict[str, OutgoingJob] = {}  # steps that wait for their inputs
        self._suspended: dict[str, OutgoingJob] = {}  # jobs that wait for a notification
        self._firsts: dict[str, tuple[str, int]] = {}  # by idempotency key: an id, and until when

    def send(self, jobs: Sequence[OutgoingJob]) -> MergedIds:
        """Run the jobs and their follow-ups, as lib/accept.lua would order them.

        The first failure is raised at the end.
        """
        merged = {job.id: first for job in jobs if (first := self._first_call(job)) != job.id}
        steps = {job.id: job for job in jobs if job.route and job.route.after}
        self._blocked |= steps
        pending = deque(job for job in jobs if job.id not in steps and job.id not in merged)
        done: set[str] = set()
        failures = []
        while pending:
            job = pending.popleft()
            route = job.route or Route(job.id)
            if route.readers or route.input or route.notifies or route.cancel:
                pending += self._deliver(route, job)
            elif job.id not in done:
                done.add(job.id)
                if route.keep:
                    self._store.hashes[f"job:{job.id}"]["job"] = job.body
                completion, failure = self._run_to_the_end(job)
                failures += [failure] if failure else []
                pending.extend(self._complete(completion) if completion else ())
                if job.id not in self._suspended:
                    self._forget(job.id)
        for step in () if self._suspended else steps:  # nothing can give these their inputs now
            self._forget(step)
        if failures:
            raise failures[0]
        return merged

    def _first_call(self, job: OutgoingJob) -> str:
        """Return the id of the first job with this one's idempotency key, or else its own."""
        if not (job.route and job.route.idempotency):
            return job.id
        key, ttl = job.route.idempotency
        if key not in self._firsts or self._firsts[key][1] <= now_ms():
            self._firsts[key] = job.id, now_ms() + ttl
        if len(self._firsts) > _MAX_HASHES:
            del self._firsts[next(iter(self._firsts))]
        return self._firsts.get(key, (job.id,))[0]

    def _deliver(self, route: Route, given: OutgoingJob) -> Iterator[OutgoingJob]:
        """Store an input or a notification, and yield the jobs that can then run."""
        hashes = self._store.hashes
        if route.notifies:
            job_id, name = route.notifies
            if job := self._suspended.get(job_id):
                hashes[f"notes:{job_id}"].setdefault(name, given.body)
                if job.route and job.route.waits == name:
                    yield self._suspended.pop(job_id)
        for step_route in map(Route.for_input, route.readers) if route.readers else [route]:
            if step_route.input and (step := self._blocked.get(step_route.id)) and step.route:
                inputs = hashes[f"inputs:{step.id}"]
                inputs.setdefault(str(step_route.input), given.body)
                if len(inputs) == step.route.after:
                    yield self._blocked.pop(step.id)

    def _forget(self, job_id: str) -> None:
        self._blocked.pop(job_id, None)
        for kind in ("state", "inputs", "notes"):
            self._store.hashes.pop(f"{kind}:{job_id}", None)

    def expire_markers(self, jobs: Sequence[OutgoingJob]) -> None:
        """Do nothing, since this transport keeps no markers."""

    def cancel(self, job_id: str) -> bool:
        return bool(self._suspended.pop(job_id, None))  # any other job has run already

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
            failure = dict(run_inline(attempt)).get(attempt)
            outcome, settlement = attempt.outcome, attempt.settlement
            assert outcome and settlement
            if outcome.is_final or outcome.kind is Kind.DEFERRED:  # no other release will come
                return settlement.ops.completion, failure
            body = settlement.body or body
            if wait := outcome.wait:
                self._store.hashes[f"state:{job.id}"][wait.field] = b"1"
                if wait.seconds is None:
                    self._suspended[job.id] = OutgoingJob(
                        job.queue, job.id, body, settlement.ops.place
                    )
                    return None, None
            waits += outcome.kind is not Kind.RETRY
        return None, endless(attempt)

    def _complete(self, completion: Completion) -> list[OutgoingJob]:
        """Record the job's end, and return its follow-ups."""
        if completion.ttl and completion.status and completion.outcome:
            self._store.record_end(completion.id, completion.status, completion.outcome)
        encoded = (*completion.elsewhere, *completion.shared)
        elsewhere = [msgspec.json.decode(text, type=FollowUp) for text in encoded]
        return [follow_up.to_outgoing() for follow_up in (*completion.here, *elsewhere)]
