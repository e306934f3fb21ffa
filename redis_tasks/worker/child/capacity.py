"""Decides how many jobs a child may claim. It does no I/O."""

from collections.abc import Collection

from redis_tasks.execution.quarantine import ALONE
from redis_tasks.tasks.registry import registry
from redis_tasks.worker.child.pool import WorkerPool
from redis_tasks.worker.child.subscription import State, Subscription

_TRY_OTHER_POOL_EVERY = 0.25


class Capacity:
    """Counts a child's jobs against its limits. Only a quarantine child has a `group_size`."""

    def __init__(
        self,
        threads: WorkerPool,
        coroutines: WorkerPool,
        max_jobs: int | None,
        group_size: int | None,
    ) -> None:
        self.submitted = 0  # the jobs that were given to a pool, less those that came back
        self.finished = 0
        self._threads, self._coroutines = threads, coroutines
        self._max_jobs, self._group_size = max_jobs, group_size
        self._try_other_pool_at: dict[str, float] = {}  # by queue

    def room(self, pool: WorkerPool, holding: Collection[Subscription]) -> int:
        """Return how many more jobs the pool should get, given the queues that hold jobs."""
        if self._group_size is not None:
            held = sum(len(each.consumer.held) for each in holding)
            return min(pool.free, max(self._group_size, ALONE) - held)
        room = pool.free + pool.prefetch
        for each in holding:
            if each.state is State.DISCONNECTED and pool is self._threads:
                # A thread that waits for its acknowledgement can't start another job.
                room -= sum(bool(a.settlement and a.on_settled) for a in each.consumer.held)
        return min(room, self._max_jobs - self.submitted) if self._max_jobs else room

    def to_claim(
        self,
        subscription: Subscription,
        holding: Collection[Subscription],
        sharing: int,
        now: float,
    ) -> int:
        """Return how many jobs to claim from one of `sharing` queues that may have some."""
        pool = subscription.pool
        if (room := self.room(pool, holding)) > 0:
            # The queues share the free slots, since the jobs that take those may be long.
            free = max(pool.free, 0)
            return max(1, room - free + -(-free // sharing)) if sharing > 1 else room
        # The usual pool is full, but the queue's next job may be for the other. Try one at times.
        other = self._coroutines if pool is self._threads else self._threads
        is_due = now >= self._try_other_pool_at.get(subscription.queue, 0.0)
        if is_due and other.free > 0 and self.room(other, holding) > 0:
            self._try_other_pool_at[subscription.queue] = now + _TRY_OTHER_POOL_EVERY
            return int(any(spec.is_async for spec in list(registry.values())))
        return 0

    def is_idle_beside_last_jobs(self) -> bool:
        """Return whether the child has started its last job for `--max-jobs`, and has free slots.

        Its replacement can then start. One job must have finished first, or long jobs would make
        the supervisor start processes without end.
        """
        started_last = self.submitted == self._max_jobs and self.finished > 0
        return started_last and self._threads.free > 0 and self._coroutines.free > 0
