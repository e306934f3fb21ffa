"""Sends recurring jobs. Every worker keeps time, and Redis lets one send each tick's job."""

import heapq
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache

from redis_tasks.broker import RedisBroker
from redis_tasks.config.cron import Cron
from redis_tasks.protocol.commands import MAX_BATCH_BYTES, Tick
from redis_tasks.tasks.schedules import Schedule, added_schedule
from redis_tasks.utils.chunks import chunked
from redis_tasks.utils.clock import NEVER, backoff
from redis_tasks.utils.log import ErrorThrottle

_TICK_TTL_MS = 400 * 86_400_000  # how long Redis keeps the last tick of an unused schedule
_READ_ONLY = 0
_PER_CALL = 100
_LOOK_FOR_EDITS_EVERY = 3.5
_MAX_PAUSE = 60.0  # Redis's clock may be changed, or its data lost

OnError = Callable[[str, Exception], float]

_cron_after = lru_cache(1024)(Cron.after)  # thousands of schedules may share a line and a last tick


class Scheduler:
    """Keeps one worker's schedules in order of time, and follows the edits in Redis."""

    def __init__(self, broker: RedisBroker, declared: Iterable[Schedule]) -> None:
        self._broker, self._declared = broker, {each.name: each for each in declared}
        self._active: dict[str, Schedule] = {}
        self._added: dict[tuple[str, bytes], Schedule] = {}  # by name and stored form
        self._heap: list[tuple[float, str]] = []  # by `time.monotonic()`
        self._version: bytes | None = None
        self._look_at = 0.0
        self._errors: dict[str, ErrorThrottle] = {}

    def tick(self) -> float:
        """Send the jobs that are due, and return the seconds until there is more to do."""
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + self._look_for_edits()
        due, now = [], time.monotonic()
        while self._heap and self._heap[0][0] <= now:
            due.append(self._active[heapq.heappop(self._heap)[1]])
        for batch in _batches(due):
            subject = f"the schedules of queue {batch[0].queue}"
            try:
                pauses = advance(batch, self._report)
                self._errors.pop(subject, None)
            except Exception as error:
                pauses = [self._report(subject, error)] * len(batch)
            for schedule, pause in zip(batch, pauses, strict=True):
                heapq.heappush(
                    self._heap, (time.monotonic() + min(pause, _MAX_PAUSE), schedule.name)
                )
        return min(self._look_at, self._heap[0][0] if self._heap else NEVER) - time.monotonic()

    def _look_for_edits(self) -> float:
        """Take in any edits, and return the seconds until the next look."""
        try:
            if (version := self._broker.schedules.version()) != self._version:
                self._load()
                self._version = version
        except Exception as error:
            return min(self._report("reading the schedules", error), _LOOK_FOR_EDITS_EVERY)
        self._errors.pop("reading the schedules", None)
        return _LOOK_FOR_EDITS_EVERY

    def _load(self) -> None:
        edits, added = self._broker.schedules.load(), {}
        for name, encoded in edits.added.items():
            try:
                known = self._added.get((name, encoded))
                added[name, encoded] = known or added_schedule(name, encoded)
            except ValueError as error:  # this machine may lack its time zone
                self._report(f"schedule {name}", error)
        found = {each.name: each for each in added.values()} | self._declared
        active = {name: each for name, each in found.items() if name not in edits.paused}
        kept = {name: at for at, name in self._heap if active.get(name) is self._active[name]}
        self._heap = sorted((kept.get(name, 0.0), name) for name in active)
        self._added, self._active = added, active

    def _report(self, subject: str, error: Exception) -> float:
        """Log an error, and return the seconds to wait before the next try."""
        throttle = self._errors.setdefault(subject, ErrorThrottle(subject, (ConnectionError,)))
        throttle.report(error)
        return backoff(throttle.count, 5.0)


def advance(schedules: Sequence[Schedule], on_error: OnError) -> list[float]:
    """Send a job for each of one queue's schedules that is due. Return the seconds to each's next.

    If a schedule's own code fails, `on_error` says how long to wait, and the others go on.
    """
    broker, queue = schedules[0].call.plan.app.broker, schedules[0].queue
    now, *lasts = broker.store(queue).tick(_TICK_TTL_MS, [Tick(each.key) for each in schedules])
    pauses, ticks = [0.0] * len(schedules), {}
    for position, (schedule, last) in enumerate(zip(schedules, lasts, strict=True)):
        try:
            if (pause := (_after(schedule, last) - now) / 1e6) <= 0:
                ticks[position] = schedule.tick(last, now)
        except Exception as error:
            pause = on_error(f"schedule {schedule.name}", error)
        pauses[position] = pause
    if ticks:
        now, *lasts = broker.store(queue).tick(_TICK_TTL_MS, ticks.values())
        broker.register_queue(queue)
        for position, last in zip(ticks, lasts, strict=True):
            pauses[position] = (_after(schedules[position], last) - now) / 1e6
    return pauses


def next_ticks(schedules: Iterable[Schedule]) -> dict[str, datetime]:
    """Return each schedule's next tick by name, changing nothing. A new one counts from now."""
    found = {}
    for batch in _batches(schedules):
        store = batch[0].call.plan.app.broker.store(batch[0].queue)
        _, *lasts = store.tick(_READ_ONLY, [Tick(each.key) for each in batch])
        for schedule, last in zip(batch, lasts, strict=True):
            found[schedule.name] = datetime.fromtimestamp(_after(schedule, last) / 1e6, UTC)
    return found


def restart(schedule: Schedule) -> None:
    """Count the schedule's ticks from now, so that none before now is made up."""
    store = schedule.call.plan.app.broker.store(schedule.queue)
    store.forget_tick(schedule.key)
    store.tick(_TICK_TTL_MS, [Tick(schedule.key)])


def _after(schedule: Schedule, last: int) -> int:
    times = schedule.times
    return _cron_after(times, last - last % 1_000_000) if type(times) is Cron else times.after(last)


def _batches(schedules: Iterable[Schedule]) -> Iterator[list[Schedule]]:
    by_queue = defaultdict(list)
    for schedule in schedules:
        by_queue[schedule.queue].append((schedule, len(schedule.call.args)))
    for sized in by_queue.values():
        yield from chunked(sized, _PER_CALL, MAX_BATCH_BYTES)
