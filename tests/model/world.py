"""The app, its workers and their supervisor: what the machine's rules act on."""

import contextlib
import itertools
import random
from functools import partial

from hypothesis.stateful import RuleBasedStateMachine, invariant

from redis_tasks.app.application import App, activate
from redis_tasks.app.framework import Framework
from redis_tasks.broker import leases
from redis_tasks.broker.consumer import Consumer
from redis_tasks.broker.counts import Counts
from redis_tasks.execution.attempt import Attempt, AttemptContext
from redis_tasks.protocol import message
from redis_tasks.protocol.commands import Route
from redis_tasks.worker.supervisor.recovery import settle_orphans
from tests.model import app, stored
from tests.model.app import AWAY, HOME, LEASE, QUEUES
from tests.model.book import Book
from tests.model.wire import Died
from tests.model.worker import Worker


class _Recording(App):
    """Sends only when the machine says so."""

    def send(self, jobs, options):
        self.jobs += jobs
        return {}


class World(RuleBasedStateMachine):
    def __init__(self, url, wire, tasks):
        super().__init__()
        self.wire, self.tasks = wire, tasks
        self.app = _Recording(Framework({"url": url, "lease": LEASE, "history": 10**8}))
        self.broker, self.client = self.app.broker, self.app.broker.client()
        activate(self.app)
        wire.reset()
        message.urandom = random.Random(0).randbytes  # a replay gets the same ids
        message._tokens.clear()
        self.book = Book(wire)
        self.numbers = itertools.count(1)
        self.workers = [self._new_worker(queue) for queue in (HOME, HOME, AWAY)]
        self.outbox = []

    @invariant()
    def status_counts_each_job_once(self):
        for queue in QUEUES:
            counts, state = (
                Counts(*self.broker.inspector(queue).run("admin/count")),
                self.book.queues[queue],
            )
            total = counts.ready + counts.scheduled + counts.running + counts.dead
            unlisted = {
                f"inbox:{name}" for name in state["departed"].keys() - state["leases"].keys()
            }
            hidden = {stored.DOOMED, *unlisted}
            assert total == sum(place not in hidden for place, _ in state.jobs.values())

    def _new_worker(self, queue):
        return Worker(self.app, queue, f"worker-{next(self.numbers)}", self.wire, self.book)

    def _prepare(self, call):
        return app.prepare(self.tasks, call, next(self.numbers))

    def _places(self):
        return {name: entry.place for name, entry in self.book.entries.items() if entry.place}

    def _jobs_added_by(self, action, *arguments):
        known = len(self.book.entries)
        action(*arguments)
        return list(self.book.entries.values())[known:]

    def _dead(self):
        return [entry for entry in self.book.present() if entry.place == "dead"]

    def _deliver(self, outgoing, mishap):
        jobs, sent_at = [stored.decode(sent.body.decode()) for sent in outgoing], self.wire.now
        route = outgoing[0].route or Route("")
        twin = self.book.waiting_twin(jobs[0], route.replace)
        with self.wire.suffering(mishap):
            merged = self.broker.send(outgoing)
        ids = [merged.get(sent.id, sent.id) for sent in outgoing]
        assert not twin or ids[0] != jobs[0].id, f"it wasn't merged into {twin.job.id}"
        assert not route.unique or len(set(ids)) == 1
        for sent, job_id in zip(outgoing, ids, strict=True):
            entry = self.book.entries[job_id]
            assert entry.place and not (entry.running or entry.outcome), "it will never run"
            if job_id == sent.id or route.replace:
                entry.not_before = sent_at + ((sent.route and sent.route.delay) or 0)
        assert not route.replace or entry.job.args == jobs[-1].args, "the last call must win"

    def _renew(self, queue, workers):
        names, asked_at = [w.name for w in workers if w.queue == queue], self.wire.now
        keys, settings = self.broker.keys(queue), self.app.settings
        renewal = leases.renew(self.client, keys, settings, dict.fromkeys(names, b"{}"))
        self.book.heard_from.update(dict.fromkeys(names, asked_at))
        state = self.book.queues[queue]
        assert not state.named("inbox:").keys() & {*names, *state["departed"]}
        return renewal

    def _keep(self, queue, workers, accident):
        for name in self._renew(queue, workers).expired:
            self._sweep(queue, name, None, accident)

    def _sweep(self, queue, name, child_exit, accident):
        sweeper = Consumer(self.client, self.broker.keys(queue), name, LEASE, Attempt)
        progress = partial(leases.saved_progress, self.client, self.broker.keys(queue))
        with contextlib.suppress(ConnectionError, Died), self.wire.suffering(accident):
            sweeper.sweep(
                partial(
                    settle_orphans, AttemptContext(self.app, queue, name), child_exit, progress
                ),
                even_if_leased=child_exit is not None,
            )
