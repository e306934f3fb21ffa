"""Replaces or kills a child whose jobs won't end, or that has stopped working."""

from redis_tasks.utils.clock import NEVER
from redis_tasks.utils.log import log, one_line
from redis_tasks.worker.common.options import WorkerOptions
from redis_tasks.worker.common.slot_table import SlotRecord, SlotState
from redis_tasks.worker.supervisor.children import CLEAN_UP_TIME, ChildProcess

_STALLED_AFTER = 0.3  # a watchdog that is silent for this long can't get the GIL
_START_UP_LIMIT = 300.0
_MAX_LINGERING = 4  # for each of --processes
_INTERRUPTED = (SlotState.CANCELLED, SlotState.TIMED_OUT, SlotState.IN_DOUBT)


class StuckJobMonitor:
    def __init__(self, options: WorkerOptions, lease: float) -> None:
        self._options, self._lease = options, lease
        # These hold the arguments of the current `inspect` call.
        self._children: list[ChildProcess] = []
        self._now = self._awake_since = 0.0
        self._cancelled: set[bytes] = set()

    def inspect(
        self, children: list[ChildProcess], now: float, awake_since: float, cancelled: set[bytes]
    ) -> list[bytes]:
        """Check each child, and return the ids of the jobs in children that have stalled.

        A stalled child can't ask Redis whether its jobs are cancelled, so the caller must, and
        passes the answer as `cancelled`. The supervisor hasn't been frozen since `awake_since`.
        """
        self._children, self._now = children, now
        self._awake_since, self._cancelled = awake_since, cancelled
        stalled = []
        for child in children:
            if child.killed:
                continue
            if not (running := child.table.running()):
                self._check_idle(child)
                continue
            child.last_busy = now
            stalled_for = now - max(child.table.watched_at, awake_since)
            if stalled_for > _STALLED_AFTER:
                self._check_stalled(child, running, stalled_for)
                stalled += [record.job for record in running]
            else:
                child.gil.reset()
            self._check_interrupted(child, running)
        return stalled

    def _check_idle(self, child: ChildProcess) -> None:
        """Kill a child that runs no job, and whose fetcher has stopped too."""
        limit = max(2 * self._lease, 5) if child.ready else _START_UP_LIMIT
        if self._now - max(child.table.fetched_at, child.last_busy, self._awake_since) > limit:
            log.error("killing process %s: it has shown no life for %g s", child.pid, limit)
            child.kill()

    def _check_interrupted(self, child: ChildProcess, running: list[SlotRecord]) -> None:
        """Replace a child in which a job ignores its interrupt. End it when no other can run."""
        stuck = [each for each in running if each.state in _INTERRUPTED and self._is_overdue(each)]
        held_up = sum(record.state == SlotState.HELD_UP for record in running)
        hopeless = len(stuck) + held_up == len(running)
        if hopeless and child.retiring and not child.table.unacknowledged:
            child.stop(abort_at=self._now)
        if stuck:
            self._replace(child, stuck, at_any_cost=hopeless)

    def _check_stalled(
        self, child: ChildProcess, running: list[SlotRecord], stalled_for: float
    ) -> None:
        """Handle a child in which no Python code can run. Blame only a job that holds the GIL."""
        holders = self._find_gil_holders(child, running)
        # A child with one thread couldn't take another job anyway.
        has_idle_threads = self._options.threads > 1 and child.group_size is None
        holds_up_queue = has_idle_threads and stalled_for > 2 * CLEAN_UP_TIME
        if stalled_for < CLEAN_UP_TIME or not (holds_up_queue or any(map(self._must_end, running))):
            return
        suspects = holders or running
        overdue = list(filter(self._must_end, suspects))
        self._replace(child, overdue or suspects, at_any_cost=False)
        # A suspect that still has time may be the one that holds the GIL, which it is allowed to.
        if overdue == suspects or (overdue and stalled_for > CLEAN_UP_TIME + self._options.grace):
            proven = child.isolated or len(holders) == 1
            blame = SlotState.TIMED_OUT if proven else SlotState.IN_DOUBT
            child.kill()
            for record in suspects:
                if record.job in self._cancelled:
                    child.table.set_state(record, SlotState.CANCELLED)
                elif record.state not in (SlotState.CANCELLED, SlotState.TIMED_OUT):
                    child.table.set_state(record, blame)

    def _find_gil_holders(self, child: ChildProcess, running: list[SlotRecord]) -> list[SlotRecord]:
        """Return the jobs that may hold the GIL. If they share one thread, tell the child."""
        table = child.table
        threads = {record: table.threads[record.number] for record in running}
        waiting = child.gil.waiting([table.watchdog_thread, *threads.values()], self._now)
        holders = [record for record in running if threads[record] not in waiting]
        holders = holders if table.watchdog_thread in waiting else []
        holding_threads = {threads[record] for record in holders}
        table.gil_holder = holding_threads.pop() if len(holding_threads) == 1 else 0
        return holders

    def _must_end(self, record: SlotRecord) -> bool:
        return record.job in self._cancelled or self._is_overdue(record)

    def _is_overdue(self, record: SlotRecord) -> bool:
        return self._now > max(record.deadline, self._awake_since) + CLEAN_UP_TIME

    def _replace(self, child: ChildProcess, culprits: list[SlotRecord], at_any_cost: bool) -> None:
        """Let the child finish its other jobs, however long they take, while a new child starts.

        If too many children are lingering already, this one goes on taking jobs for now.
        """
        lingering = sum(other.lingering for other in self._children)
        has_room = at_any_cost or lingering < _MAX_LINGERING * self._options.processes
        if has_room and not child.lingering:
            names = {one_line(record.task.decode(errors="replace")) for record in culprits}
            late = any(map(self._is_overdue, culprits))
            reason = "ignored its deadline" if late else "holds the GIL"
            log.error("replacing process %s: %s %s", child.pid, ", ".join(sorted(names)), reason)
            child.lingering = True
            child.stop(abort_at=NEVER)
