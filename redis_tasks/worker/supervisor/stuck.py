"""The supervisor's watch over children whose jobs won't end, or which have stopped working."""

from redis_tasks.execution.transitions import log, one_line
from redis_tasks.worker.common.options import WorkerOptions
from redis_tasks.worker.common.slot_table import NEVER, SlotRecord, SlotState
from redis_tasks.worker.supervisor.children import CLEAN_UP_TIME, ChildProcess

_STALLED_AFTER = 0.3
_START_UP_LIMIT = 300.0
_MAX_LINGERING = 4  # for each of --processes


class StuckJobMonitor:
    def __init__(self, flags: WorkerOptions, lease: float) -> None:
        self._flags, self._lease = flags, lease
        self._now = self._awake_since = 0.0
        self._cancelled: set[bytes] = set()

    def inspect(
        self, children: list[ChildProcess], now: float, awake_since: float, cancelled: set[bytes]
    ) -> list[bytes]:
        """Returns the jobs of stalled children, for the caller to find out which are `cancelled`.

        `awake_since` is when the supervisor itself was last frozen.
        """
        self._now, self._awake_since, self._cancelled = now, awake_since, cancelled
        stalled = []
        for child in children:
            if child.killed:
                continue
            if not (running := child.table.running()):
                self._check_idle(child)
                continue
            child.last_busy = now
            stalled_for = now - max(child.table.pulse()[0], awake_since)
            if stalled_for > _STALLED_AFTER:
                self._check_stalled(child, running, stalled_for, children)
                stalled += [row.job for row in running]
            else:
                child.gil.reset()
            self._check_interrupted(child, running, children)
        return stalled

    def _check_idle(self, child: ChildProcess) -> None:
        limit = max(2 * self._lease, 5) if child.ready else _START_UP_LIMIT
        if self._now - max(child.table.header()[0], child.last_busy, self._awake_since) > limit:
            log.error("killing process %s: it has shown no life for %g s", child.pid, limit)
            child.kill()

    def _check_interrupted(
        self, child: ChildProcess, running: list[SlotRecord], children: list[ChildProcess]
    ) -> None:
        """A job that ignores its interrupt costs its process, once no other job can go on there."""
        interrupted = (SlotState.CANCELLED, SlotState.TIMED_OUT, SlotState.IN_DOUBT)
        stuck = [row for row in running if row.state in interrupted and self._is_overdue(row)]
        hopeless = len(stuck) + sum(row.state == SlotState.HELD_UP for row in running) == len(
            running
        )
        if hopeless and child.retiring and not child.table.header()[1]:
            child.stop(0)
        if stuck:
            self._replace(child, stuck, children, at_any_cost=hopeless)

    def _check_stalled(
        self,
        child: ChildProcess,
        running: list[SlotRecord],
        stalled_for: float,
        children: list[ChildProcess],
    ) -> None:
        """No Python code runs in the child. Blame only a job that is seen to hold the GIL."""
        table, watchdog = child.table, child.table.pulse()[1]
        threads = {row: table.threads[row.number] for row in running}
        waiting = child.gil.waiting([watchdog, *threads.values()], self._now)
        holders = [row for row in running if watchdog in waiting and threads[row] not in waiting]
        table.gil_holder = threads[holders[0]] if len({threads[row] for row in holders}) == 1 else 0
        # A child with one thread couldn't take another job anyway.
        has_idle_threads = self._flags.threads > 1 and child.group_size is None
        holds_up_queue = has_idle_threads and stalled_for > 2 * CLEAN_UP_TIME
        if stalled_for < CLEAN_UP_TIME or not (holds_up_queue or any(map(self._must_end, running))):
            return
        suspects = holders or running
        overdue = list(filter(self._must_end, suspects))
        self._replace(child, overdue or suspects, children, at_any_cost=False)
        # A suspect that still has time may be the one that holds the GIL, as it is allowed to.
        if overdue == suspects or (overdue and stalled_for > CLEAN_UP_TIME + self._flags.grace):
            proven = child.isolated or len(holders) == 1
            child.kill()
            for row in suspects:
                if row.job in self._cancelled:
                    table.set_state(row, SlotState.CANCELLED)
                elif row.state not in (SlotState.CANCELLED, SlotState.TIMED_OUT):
                    table.set_state(row, SlotState.TIMED_OUT if proven else SlotState.IN_DOUBT)

    def _must_end(self, row: SlotRecord) -> bool:
        return row.job in self._cancelled or self._is_overdue(row)

    def _is_overdue(self, row: SlotRecord) -> bool:
        return self._now > max(row.deadline, self._awake_since) + CLEAN_UP_TIME

    def _replace(
        self,
        child: ChildProcess,
        rows: list[SlotRecord],
        children: list[ChildProcess],
        at_any_cost: bool,
    ) -> None:
        """Let the child finish its other jobs, however long they take, while a new one starts.

        If too many are doing so already, the child goes on taking jobs until one of them has ended.
        """
        lingering = sum(other.lingering for other in children)
        has_room = at_any_cost or lingering < _MAX_LINGERING * self._flags.processes
        if has_room and not child.lingering:
            names = ", ".join(sorted({one_line(r.task.decode(errors="replace")) for r in rows}))
            late = any(map(self._is_overdue, rows))
            reason = "ignored its deadline" if late else "holds the GIL"
            log.error("replacing process %s: %s %s", child.pid, names, reason)
            child.lingering = True
            child.stop(NEVER)
