"""A worker's process on one queue, taken one step at a time. It follows worker/feeder.py."""

from redis_tasks.broker.consumer import Consumer, wait_for_job
from redis_tasks.errors import Cancelled
from redis_tasks.execution import transitions
from redis_tasks.execution.attempt import Attempt, AttemptContext
from redis_tasks.execution.quarantine import Crash
from redis_tasks.protocol.commands import Permit, Piggyback
from redis_tasks.tasks import results
from redis_tasks.utils.clock import NEVER
from redis_tasks.worker.common.slot_table import SlotRecord, SlotState
from redis_tasks.worker.supervisor.children import ChildExit
from tests.model.app import LEASE
from tests.model.wire import SECOND


class Worker(AttemptContext):
    def __init__(self, integration, queue, name, wire, book):
        super().__init__(integration, queue, name)
        broker = integration.broker
        self._wire, self._book = wire, book
        self._client, self._keys = broker.client(), broker.keys(queue)
        self._records = broker.store(queue)
        self.consumer = Consumer(self._client, self._keys, name, LEASE, Attempt)
        self.unstarted = {}  # run -> by when it must start
        self.running = []
        self.cancelled = set()
        self.has_exchanged = False

    def exchange(self, want, suspects=False):
        notes = Piggyback(check=[run.job.id for run in self.consumer.held if not run.settlement])
        for run in self.running:
            if run.control.limiter and not run.lost:
                notes.started.append(Permit(run.job.id, run.control.limiter))
        self._exchange(want, suspects, notes)

    def wait(self):
        wait_for_job(self._client, self._keys, self.name, 1)

    def start(self, run):
        if self._wire.now > self.unstarted.pop(run) or run in self.cancelled:
            self._settle(run, transitions.requeue(run))
            return
        cursor = self._records.load(f"state:{run.job.id}", "cursor")
        inputs = list(self._records.inputs(run.job.id, run.control.inputs))
        values = [found and results.read_result(found) for found in inputs]
        self._book.note_start(self.name, run.job, cursor, values)
        self.running.append(run)

    def requeue(self, run):
        del self.unstarted[run]
        self._settle(run, transitions.requeue(run))

    def checkpoint(self, run, cursor):
        if run.lost and self._milliseconds - run.claimed_at >= 3_600_000:
            return  # Redis has forgotten the sweep, but a lost job saves nothing
        run.state = {}
        saved = self._records.save(
            self.name, run.claimed_at, f"state:{run.job.id}", "cursor", cursor
        )
        assert saved == self._holds(run), "a checkpoint is taken from the job's holder alone"
        if saved:
            self._book[run.job].cursor = cursor

    def finish(self, run, error):
        self.running.remove(run)
        run.elapsed, run.result = 1.0, run.job.id
        if run in self.cancelled:
            self._settle(
                run, transitions.after_error(run, Cancelled(), self._milliseconds), "cancelled"
            )
        elif error:
            self._settle(run, transitions.after_error(run, error(), self._milliseconds), "failed")
        else:
            self._settle(run, transitions.after_success(run), "succeeded")

    def child_exit(self, planned):
        """What its supervisor would know."""
        rows = [
            SlotRecord(1, NEVER, run.job.id.encode(), b"", SlotState.RUNNING)
            for run in self.running
        ]
        return ChildExit(self.name, Crash("died", len(rows)), planned, rows, 0)

    @property
    def _milliseconds(self):
        return self._wire.now // 1000

    def _holds(self, run):
        held = self._book.queues[self.queue][f"processing:{self.name}"]
        return not run.lost and run.body.decode() in held

    def _settle(self, run, settlement, outcome=None):
        run.settlement = settlement
        if self._holds(run):
            entry, step = self._book[run.job], settlement.ops
            entry.running = False
            if step.place:
                entry.not_before = self._wire.now + (step.place.delay or 0)
            else:
                entry.outcome = "dead" if step.dead_letter else outcome

    def _exchange(self, want, suspects, notes):
        """Returns whether Redis did as it was asked."""
        asked_at = self._wire.now
        try:
            reply = self.consumer.exchange(want, suspects, notes)
        except ConnectionError:
            return False
        self.has_exchanged, self._book.heard_from[self.name] = True, asked_at
        in_redis = self._book.queues[self.queue][f"processing:{self.name}"]
        assert [run.body.decode() for run in self.consumer.held] == list(in_redis)
        if reply.in_sync and notes.begin:
            begun = {job.id for job in notes.begin}
            transitions.take_answer([r for r in self.consumer.held if r.job.id in begun], reply)
        for run in reply.lost:
            run.lost = True
            self.unstarted.pop(run, None)
        self.cancelled.update(run for run in self.consumer.held if run.job.id in reply.cancelled)
        for run in reply.claimed:
            run.queue, run.host, run.claimed_at = self.queue, self, reply.now // 1000
            assert transitions.decode_one(run)
        if reply.in_sync and not suspects:
            self._book.check_claims(self.queue, [run.job for run in reply.claimed], want)
        if reply.claimed:
            self._admit(reply.claimed, asked_at + LEASE * SECOND // 2)
        return reply.in_sync

    def _admit(self, runs, start_by):
        notes = transitions.opening_notes(runs, self.consumer.cancellations)
        heard = notes is None or self._exchange(0, False, notes)
        for run in runs:
            if not heard:
                self._settle(run, transitions.requeue(run))
            elif run in self.cancelled:
                self._settle(run, transitions.cancelled(run), "cancelled")
            elif settlement := transitions.before_start(run, self._milliseconds):
                self._settle(run, settlement, "superseded")
            else:
                self.unstarted[run] = start_by
