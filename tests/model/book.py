"""What has been promised for each job. It is compared with Redis after every command."""

import collections
import dataclasses

import msgspec

from redis_tasks.protocol.message import NO_CONTROL, JobMessage
from tests.model import stored
from tests.model.app import CONCURRENCY, LEASE, QUEUES, RATE, WINDOW
from tests.model.wire import SECOND


@dataclasses.dataclass
class Entry:
    job: JobMessage
    queue: str
    place: str | None  # None once it has left Redis
    not_before: int = 0
    after: tuple | None = ()  # the ids of the steps that it waits for
    claimed: bool = False  # ever
    running: bool = False  # in the worker that holds it now
    outcome: str | None = None  # how that worker has ended it
    cancelled_before_claim: bool = False
    was_cancelled: bool = False  # ever; if it dies all the same, its retry joins the back
    ends: list = dataclasses.field(default_factory=list)  # the outcomes that Redis has taken
    cursor: bytes | None = None

    @property
    def control(self):
        return self.job.control or NO_CONTROL

    @property
    def holder(self):
        kind, _, consumer = (self.place or "").partition(":")
        return consumer if kind == "processing" else None


class Book:
    def __init__(self, wire):
        self._wire, wire.observe = wire, self._observe
        self.entries = {}
        self.queues = {queue: stored.Stored() for queue in QUEUES}
        self.heard_from = {}  # consumer -> when it last knew its lease renewed
        self.deleting = None
        self._starts = collections.defaultdict(list)

    def __getitem__(self, job):
        return self.entries[stored.identity(job)]

    def present(self):
        return [entry for entry in self.entries.values() if entry.place]

    def _observe(self, queue, dump, was_a_sweep):
        if dump == self.queues[queue].dump:
            return
        self._marked = self.queues[queue]["cancelled"]  # before this command
        state = self.queues[queue] = stored.Stored(dump)
        state.check(self._wire.now)
        for name, (_, job) in state.jobs.items():
            entry = self.entries.setdefault(name, Entry(job, queue, "new"))
            assert entry.place, f"{name} has come back"
            entry.job = job
        for name, entry in self.entries.items():
            if entry.queue == queue:
                place, _ = state.jobs.get(name, (None, None))
                if place != entry.place:
                    self._move(entry, place, was_a_sweep)
                if entry.control.ttl:
                    self._check_status(entry)

    def _move(self, entry, place, swept):
        name = entry.job.id
        if entry.holder and swept:
            silence = self._wire.now - self.heard_from.get(entry.holder, 0)
            assert silence >= LEASE * SECOND, f"{name} was taken from a worker that had its lease"
            entry.not_before = 0
        elif entry.holder:
            assert not entry.running, f"{name} left its worker in mid-run"
            expected = {None: place and place != "dead", "dead": place == "dead"}
            assert expected.get(entry.outcome, not place), f"{name}, {entry.outcome}, is in {place}"
        if entry.place == "dead":
            assert place or name == self.deleting, f"the dead job {name} was lost"
        elif place is None:
            assert entry.outcome and not swept, f"{name} was lost from {entry.place}"
            entry.ends.append(entry.outcome)
        elif place == "dead":
            assert entry.holder, f"{name} died in {entry.place}"
            entry.ends.append("dead")
            entry.cancelled_before_claim = False
            if entry.job.id in self._marked and swept:  # so a retry overrules the cancel
                entry.after = None
        entry.place, entry.running, entry.outcome = place, False, None
        entry.claimed |= bool(entry.holder)

    def _check_status(self, entry):
        state, name = self.queues[entry.queue], entry.job.id
        status = state[f"job:{name}"].get("status")
        if entry.place in (None, "dead"):
            allowed = [entry.ends[-1].replace("dead", "failed")]
        elif entry.running:
            allowed = ["running"]
        else:
            allowed = ["queued", "running"] if entry.holder else ["queued"]
            allowed += ["cancelled", "running"] * (name in state["cancelled"])
        assert status in allowed, f"{name} is {status} in {entry.place}"

    def waiting_twin(self, job, replaces):
        """A job into which this new one must be merged."""
        for entry in self.present():
            unique = entry.control.unique
            if unique and unique == (job.control or NO_CONTROL).unique and not entry.claimed:
                reachable = entry.place == "scheduled" or not replaces
                if reachable and not entry.cancelled_before_claim:
                    return entry
        return None

    def note_start(self, consumer, job, cursor, inputs):
        entry, now = self[job], self._wire.now
        assert entry.holder == consumer, f"{job.id} started in {consumer} but is in {entry.place}"
        assert not (entry.running or entry.outcome), f"{job.id} was repeated"
        assert not entry.cancelled_before_claim, f"{job.id} started after it was cancelled"
        assert now >= entry.not_before, f"{job.id} started early"
        assert cursor == entry.cursor, f"{job.id} didn't resume from its last checkpoint"
        assert entry.after in (None, tuple(inputs)), f"{job.id} got the wrong results"
        for earlier in entry.after or ():
            assert self.entries[earlier].ends[-1:] == ["succeeded"], f"{job.id} didn't wait"
        assert job.id not in self.queues[entry.queue]["unique"].values(), "its key isn't free"
        entry.running = True
        if limiter := entry.control.limiter:
            for each in (limiter, *limiter.parts):
                self._check_limits(each, now)
            if limiter.ordered:
                self._check_order(entry, limiter)

    def _check_order(self, entry, limiter):
        """Each job that was sent earlier with this key is gone, unless it has been cancelled."""
        cancelled = self.queues[entry.queue]["cancelled"]
        for other in self.present():
            if other.control.limiter == limiter and other.job.id not in cancelled:
                is_earlier = stored.number_of(other.job) < stored.number_of(entry.job)
                assert not is_earlier or other.was_cancelled, (
                    f"{entry.job.id} overtook {other.job.id}"
                )

    def _check_limits(self, limiter, now):
        if limiter.concurrency:
            limiters = [
                e.control.limiter for e in self.present() if e.running and e.control.limiter
            ]
            running = sum(limiter in (each, *each.parts) for each in limiters)
            assert running <= (1 if limiter.ordered else CONCURRENCY), (
                f"{running} jobs of {limiter.name} run at once"
            )
        if limiter.rate:
            self._starts[limiter.name].append(now)
            recent = sum(start > now - WINDOW * SECOND for start in self._starts[limiter.name])
            assert recent <= RATE, f"{recent} jobs of {limiter.name} started in one window"

    def check_claims(self, queue, jobs, wanted):
        """Higher priorities go first, nothing is held back, and a pause holds everything."""
        state = self.queues[queue]
        live = [self[job] for job in jobs if job.id not in state["cancelled"]]
        if "paused" in state.keys:
            assert not live, "a paused queue handed out jobs"
            return
        left = [
            entry.control.priority
            for entry in self.present()
            if entry.queue == queue and entry.place.startswith("ready")
            if entry.job.id not in state["cancelled"]
        ]
        left += [0] * bool(state["gate:turns:"])
        assert len(jobs) == wanted or not left, "ready jobs were held back"
        order = [entry.control.priority for entry in live] + sorted(left, reverse=True)
        assert order == sorted(order, reverse=True), "a lower priority went first"

    def check_failures_were_reported(self, tasks):
        """Once for each failure of a job, and once for a whole workflow."""
        reports, owed, workflows = collections.Counter(), collections.Counter(), set()
        for name, entry in self.entries.items():
            if entry.control.is_failure_callback and entry.job.task != "mourn_workflow":
                reports[msgspec.json.decode(entry.job.args)["failure"]["job_id"]] += 1
            failures = sum(end != "succeeded" for end in entry.ends)
            if tasks[entry.job.task].spec.declared.get("on_failure"):
                owed[name] = failures
            if failures:
                workflows.update(callback.id for callback in entry.control.failure_callbacks)
        assert reports == owed
        assert workflows == {n for n, e in self.entries.items() if e.job.task == "mourn_workflow"}
