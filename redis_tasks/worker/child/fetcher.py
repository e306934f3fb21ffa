"""A child's exchanges with Redis, one turn at a time: acknowledges, claims, and hands back."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic, sleep

from redis_tasks.app.application import Integration
from redis_tasks.broker.consumer import Exchange
from redis_tasks.execution import quarantine, transitions
from redis_tasks.tasks.registry import registry
from redis_tasks.worker.child import dispatch
from redis_tasks.worker.child.async_pool import Coroutines
from redis_tasks.worker.child.pool import Crew, Work
from redis_tasks.worker.child.subscription import Lane
from redis_tasks.worker.child.thread_pool import Threads
from redis_tasks.worker.child.watcher import Poller
from redis_tasks.worker.common import logs
from redis_tasks.worker.common.options import MOST_WATCHED_QUEUES, Assignment
from redis_tasks.worker.common.slot_table import Board

_BUSY_TICK = 0.01  # while jobs wait in this process, or their acknowledgements do
_IDLE_TICK = 0.25
_OTHER_CREW_EVERY = 0.25
_LAST_FORWARDS = 1.0


class Feeder:
    def __init__(
        self,
        integration: Integration,
        assignment: Assignment,
        board: Board,
        retire_if_worn_out: Callable[[int], None],
        retire: Callable[[str], None],
    ) -> None:
        flags = assignment.flags
        self._signals: SimpleQueue[None] = SimpleQueue()
        rows = range(flags.threads, flags.threads + flags.coroutines)
        self.threads = Threads(integration, board, self.wake, self.step_in, retire, flags.threads)
        self.coroutines = Coroutines(integration, board, self.wake, rows)
        self.crews: tuple[Crew, Crew] = self.threads, self.coroutines
        self.stopping = False
        self._broker, self._assignment, self._board = integration.broker, assignment, board
        self._integration, self._link = integration, self._broker.link()
        self._retire_if_worn_out = retire_if_worn_out
        self._lanes: list[Lane] = []
        self._new_queues = deque(assignment.queues)
        self._poller: Poller | None = None
        self._group_size = assignment.group_size
        self._turning = threading.Lock()
        self._next_turn = 0.0
        self._trouble = logs.Trouble("the feeder")
        self._started = self._finished = self._unacknowledged = 0

    @property
    def lanes(self) -> list[Lane]:
        return list(self._lanes)

    def wake(self) -> None:
        self._signals.put(None)

    def step_in(self) -> None:
        """Take a turn in the calling thread, which is quicker than waking the feeder's."""
        if not self._turning.acquire(False):
            return self.wake()
        try:
            if monotonic() + self._safe_turn() < self._next_turn:
                self.wake()
        finally:
            self._turning.release()

    def serve(self, queues: list[str]) -> None:
        self._new_queues.extend(queues)
        self.wake()

    def stop(self) -> None:
        """Start nothing new. Safe in a signal handler."""
        self.stopping = self.threads.closed = self.coroutines.closed = True
        for lane in self._lanes:
            lane.stopping = True
        self.wake()

    def run(self) -> None:
        """Returns once it has been stopped and holds nothing."""
        while True:
            with self._turning:
                if self._is_done():
                    break
                pause = self._safe_turn()
                self._next_turn = monotonic() + pause
            self._rest(pause)
        deadline = monotonic() + _LAST_FORWARDS
        for lane in self._lanes:
            lane.forwarder.finish(deadline)
            if monotonic() < deadline:  # a silent Redis must not cost a timeout per queue
                with self._turning:
                    lane.send_last_tallies()

    def _rest(self, seconds: float) -> None:
        with suppress(Empty):
            self._signals.get(seconds > 0, max(seconds, 0))
            for _ in range(self._signals.qsize()):
                self._signals.get()

    def _is_done(self) -> bool:
        return self.stopping and not any(lane.consumer.held for lane in self._lanes)

    def _safe_turn(self) -> float:
        try:
            return self._turn()
        except Exception as error:
            self._trouble.report(error, expected=False)
            sleep(0.1)
            return 0

    def _turn(self) -> float:
        """One round over the queues. Returns how long the next can wait."""
        while self._new_queues:
            self._add_lane(self._new_queues.popleft())
        self._collect()
        lanes = [lane for lane in self._lanes if not lane.broken]
        strict, now = self._assignment.flags.strict, monotonic()
        for lane in lanes:
            if lane.paused and now >= lane.visit_at:
                lane.stocked = True
        sharing = 1 if strict else sum(lane.stocked for lane in lanes)
        served = None
        for lane in lanes:
            now, want = monotonic(), 0
            if lane.stocked and sharing > 0:
                want = self._want(lane, sharing, now)
            if want or lane.owed or now >= lane.visit_at:
                self._board.stamp(now, self._unacknowledged)
                if reply := lane.exchange(want, self._group_size is not None):
                    self._digest(lane, reply, now)
            if want:
                served = lane
                sharing -= lane.stocked if strict else 1  # in order: it may have more
        if served and not strict:
            first = self._lanes.index(served) + 1  # the next turn begins after it
            self._lanes = self._lanes[first:] + self._lanes[:first]
        return self._pause()

    def _add_lane(self, queue: str) -> None:
        if len(self._lanes) == MOST_WATCHED_QUEUES:
            self._poller = Poller(self._broker.link(), self.wake)
        place = self._integration, self._link, queue, self._assignment.consumer
        self._lanes.append(Lane(*place, self.threads, self.coroutines, self.step_in, self._poller))

    def _pause(self) -> float:
        now = monotonic()
        self._board.stamp(now, self._unacknowledged)
        lanes = [lane for lane in self._lanes if not lane.broken]
        busy = any(crew.outstanding for crew in self.crews)
        if (
            self._group_size is not None
            and not busy
            and not any(lane.stocked or lane.owed for lane in lanes)
        ):
            self.stopping = True
        if self._is_done():
            return 0
        if any(lane.owed or (lane.stocked and self._room(lane.crew) > 0) for lane in lanes):
            return 0
        for crew in self.crews:
            # A lone job for idle threads is taken at once, and its thread calls when it is done.
            lone = crew is self.threads and crew.outstanding == 1
            if crew.finished or not (lone or crew.todo.empty()):
                return _BUSY_TICK
        return min([_IDLE_TICK, *(lane.visit_at - now for lane in lanes)])

    def _collect(self) -> None:
        now = monotonic()
        for crew in self.crews:
            if not crew.outstanding:
                continue
            if crew.is_hoarding(now) or (self.stopping and not crew.todo.empty()):
                crew.take_back()
            runs = crew.collect()
            ran = [run for run in runs if run.outcome]
            logs.successes([run for run in ran if run.succeeded])
            self._started -= len(runs) - len(ran)
            self._finished += len(ran)
            for run in runs:
                if run.lost:  # there is nothing to acknowledge
                    if run.acknowledged:
                        run.acknowledged()
                    continue
                self._unacknowledged += run.outcome is not None
                run.verdict = run.outcome or transitions.safely(transitions.hand_back, run)
                run.host.owed = True
            if ran:
                self._retire_if_worn_out(self._finished)
        if self._idles_beside_its_last_jobs():
            self._retire_if_worn_out(self._finished + len(self._board.running()))

    def _idles_beside_its_last_jobs(self) -> bool:
        """They may be long. Until one job has ended it stays, or processes would pile up."""
        last = self._started == self._assignment.flags.max_jobs and self._finished > 0
        return last and not self.stopping and all(crew.free > 0 for crew in self.crews)

    def _room(self, crew: Crew) -> int:
        """How many more jobs `crew` should be given."""
        if self.stopping:
            return 0
        if self._group_size is not None:
            held = sum(len(lane.consumer.held) for lane in self._lanes)
            return min(crew.free, max(self._group_size, quarantine.ALONE) - held)
        room = crew.free + crew.prefetch
        for lane in self._lanes:
            if lane.broken and crew is self.threads:  # these threads are waiting for Redis
                room -= sum(
                    run.verdict is not None and bool(run.acknowledged) for run in lane.consumer.held
                )
        if most := self._assignment.flags.max_jobs:
            room = min(room, most - self._started)
        return room

    def _want(self, lane: Lane, sharing: int, now: float) -> int:
        room = self._room(lane.crew)
        if room > 0:
            # Free slots are shared out, since the jobs that take them may be long.
            free = max(lane.crew.free, 0)
            return max(1, room - free + -(-free // sharing)) if sharing > 1 else room
        other = self.coroutines if lane.crew is self.threads else self.threads
        if now >= lane.try_other_crew_at and other.free > 0 and self._room(other) > 0:
            lane.try_other_crew_at = now + _OTHER_CREW_EVERY
            return int(any(task.is_async for task in list(registry.values())))
        return 0

    def _digest(self, lane: Lane, reply: Exchange[Work], asked_at: float) -> None:
        for run in reply.settled:
            if run.outcome:
                self._unacknowledged -= 1
                if run.acknowledged:
                    run.acknowledged()
        for run in reply.lost:
            what = "was given to another worker: the lease ran out; or else Redis has lost its data"
            transitions.note(logging.WARNING, run, what)
            run.lost, run.start_by = True, 0.0
        if not reply.in_step or len(reply.settled) > 1:
            lane.owed |= any(run.verdict for run in lane.consumer.held)
        if reply.claimed:
            self._dispatch(lane, reply, asked_at + self._broker.settings.lease / 2)

    def _select_suspects(self, lane: Lane, runs: list[Work], size: int) -> list[Work]:
        """Suspects that need a smaller group go back, and end this process's work on the queue."""
        if others := [run for run in runs if not quarantine.may_run(run.past, size)]:
            dispatch.refuse(lane, others)
            lane.stocked = False
        return [run for run in runs if not run.verdict]

    def _dispatch(self, lane: Lane, reply: Exchange[Work], start_by: float) -> None:
        runs = dispatch.recognize(lane, reply)
        if self._group_size is not None:
            runs = self._select_suspects(lane, runs, self._group_size)
        if notes := transitions.opening_notes(runs, lane.consumer.marks, racing=True):
            asked_at, answer = monotonic(), lane.exchange(0, notes=notes)
            if not (answer and answer.in_step):  # they may have been cancelled, or lost
                dispatch.refuse(lane, runs)
                runs = []
            if answer:
                transitions.take_answer(runs, answer)
                self._digest(lane, answer, asked_at)
                if answer.early:
                    runs, lane.owed = [run for run in runs if not run.verdict], True
        plain, asynchronous = dispatch.admit(lane, runs, reply.now // 1000, start_by)
        self._started += len(plain) + len(asynchronous)
        shares = zip(self.crews, (plain, asynchronous), strict=True)
        for crew, share in sorted(shares, key=lambda pair: len(pair[1])):
            if share:
                lane.crew = crew
                crew.give(share, monotonic())
