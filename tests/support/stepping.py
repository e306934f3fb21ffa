"""A child's real fetcher and pools with no threads, so that a test takes each step itself."""

from types import SimpleNamespace

from redis_tasks.execution.attempt import RUNNING
from redis_tasks.worker.child.fetcher import Fetcher
from redis_tasks.worker.common.options import ChildConfig, WorkerOptions
from redis_tasks.worker.common.slot_table import SlotTable


class ManualWatcher:
    """Notes what a subscription is waiting for. The test decides when each wait ends."""

    def __init__(self, context, post):
        self.waits = {}  # "job" or "redis" -> the event to post
        self.forwards = 0
        self.forwarder = SimpleNamespace(wake=self._count_forward)

    def wait_for_job(self, epoch, then):
        assert "job" not in self.waits, "a watcher can block on only one wait"
        self.waits["job"] = then

    def wait_for_redis(self, errors, then):
        assert "redis" not in self.waits, "a subscription must reconnect only once at a time"
        self.waits["redis"] = then

    def end_wait(self, kind):
        self.waits.pop(kind)()

    def _count_forward(self):
        self.forwards += 1


class SteppedChild:
    """Call `fetcher.turn()`, `start_next()` and `finish()` in any order. No task's code runs."""

    def __init__(self, app, queues, clock, name="child", group_size=None, **options):
        options = WorkerOptions(**{"coroutines": 1} | options)
        config = ChildConfig(options, name, list(queues), group_size, 0, -1, -1)
        self.table = SlotTable(options.threads + options.coroutines)
        self.retire_checks = []
        self.fetcher = Fetcher(
            app, config, self.table, ManualWatcher, self.retire_checks.append, print, clock
        )
        self.pool = self.fetcher.threads
        self._clock, self._slots = clock, {}

    @property
    def running(self):
        return list(self._slots)

    def start_next(self):
        """Do what a thread does with the next job in the pool. Return the job if it has started."""
        attempt = self.pool.todo.get_nowait()
        slot = next(slot for slot in self.pool.slots if slot not in self._slots.values())
        if not slot.begin(attempt, self._clock()):
            self.pool.finished.append(attempt)
            return None
        attempt.phase, self._slots[attempt] = RUNNING, slot
        return attempt

    def finish(self, attempt, error=None, seconds=1.0):
        self.pool.executor.conclude(attempt, error)
        attempt.elapsed = seconds
        self._slots.pop(attempt).end()
        self.pool.finished.append(attempt)
