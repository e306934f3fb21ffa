"""What the ledger must show. It knows nothing of Redis.

A check excuses a run only where docs/guarantees.md does: during a freeze, or during a failover.
"""

import collections
import itertools
import typing

from tests.chaos.terms import CLERICAL_DELAY, CONCURRENCY, RATE, TICK, WINDOW


class Spell(typing.NamedTuple):
    """A time when these processes were frozen; or, without `pids`, when Redis failed over."""

    began: float
    ended: float
    pids: list[int] | None = None

    def touches(self, first, last):
        return self.began - CLERICAL_DELAY <= last and first <= self.ended + CLERICAL_DELAY


def in_failover(spells, time):
    """Whether the new primary may have missed a write that was made then."""
    return any(spell.pids is None and spell.touches(time, time) for spell in spells)


def _job(key):
    return key.partition("/")[0]


class Audit:
    def __init__(self, events, spells=()):
        self._spells = spells
        self._events = collections.defaultdict(list)
        self._starts = collections.defaultdict(list)
        self._stops = collections.defaultdict(list)
        self._last_seen = {}
        for event in events:
            self._events[event.kind].append(event)
            self._last_seen[event.pid] = event.time
            if event.kind == "start":
                self._starts[event.key].append(event)
            elif event.kind in ("end", "abort"):
                self._stops[event.key, event.pid].append(event.time)
        self._ended = {end.key: end.time for end in reversed(self._events["end"])}
        owed = {key for event in self._events["accepted"] for key in event.key} | {
            f"{event.key}/{item}"
            for event in self._events["through"]
            for item in range(event.data["items"])
        }
        if "marathon" not in self._keys("through"):
            owed.add("marathon/last")
        self.lost = sorted({_job(key) for key in owed - self._ended.keys()})
        guilty = collections.Counter(event.key for event in self._events["guilty"])
        self.repeated = sorted(
            {_job(key) for key, runs in self._starts.items() if runs[1:]}
            | {key for key, runs in guilty.items() if runs > 1}
        )

    def problems(self, harmless):
        if self.lost:
            yield f"{len(self.lost)} jobs were lost: {self.lost[:10]}"
        if harmless and self.repeated:
            yield f"{len(self.repeated)} jobs were repeated: {self.repeated[:10]}"
        yield from self._added()
        yield from self._unmerged()
        yield from self._missed_calls()
        yield from self._old_arguments()
        yield from self._out_of_order()
        yield from self._rewound()
        yield from self._crowded()
        yield from self._too_fast()
        yield from self._wrong_ticks()

    def _keys(self, kind):
        return {event.key for event in self._events[kind]}

    def _having(self, field):
        return [start for start in self._events["start"] if field in start.data]

    def _by(self, field):
        starts = collections.defaultdict(list)
        for start in self._having(field):
            starts[start.data[field]].append(start)
        return starts

    def _stop(self, start):
        """When the run stopped. One that was killed lasted until its process's last event."""
        later = (time for time in self._stops[start.key, start.pid] if time >= start.time)
        return next(later, self._last_seen[start.pid])

    def _is_disturbed(self, start, until):
        """Whether the run began in a failover, or was frozen at some time up to `until`."""
        return in_failover(self._spells, start.time) or any(
            start.pid in (spell.pids or ()) and spell.touches(start.time, until)
            for spell in self._spells
        )

    def _may_be_disowned(self, start, until):
        """Whether Redis may have stopped counting the run. It has then run the job again."""
        return len(self._starts[start.key]) > 1 and self._is_disturbed(start, until)

    def _added(self):
        """A job may run again, but no fault may make a second job: no `on_failure`, no `then`."""
        refused = {event.key for event in self._events["refused"] if not event.data["in_doubt"]}
        for key, starts in self._starts.items():
            if _job(key).partition(".")[0] in refused:
                yield f"{key} ran, though its sender was told that it hadn't been sent"
            # If a failover forgets that a job has failed, the job fails and is reported again.
            # A call that both primaries take may merge on one, and not on the other.
            forgotten = [
                start
                for start in starts
                if start.data.keys() & {"of", "document", "idempotent"}
                and in_failover(self._spells, start.time)
            ]
            if len({s.data["id"] for s in starts} - {s.data["id"] for s in forgotten}) > 1:
                yield f"{key} became more than one job"

    def _unmerged(self):
        for event in self._events["merged"]:
            if len(event.data["ids"]) > 1:
                yield f"{event.key} wasn't merged: {event.data['ids']}"
        for start in self._having("document"):
            if not _job(start.key).endswith(".2"):
                yield f"{start.key} ran, though a later call had replaced it"

    def _missed_calls(self):
        """A call may merge only into a job that has yet to start, and the last call always runs."""
        latest = {start.data["unique"]: start.time for start in self._having("unique")}
        for name, since in {e.key: e.data["since"] for e in self._events["wanted"]}.items():
            if latest.get(name, 0) < since:
                yield f"unique job {name} didn't start after its last call"
        saved = collections.defaultdict(lambda: -1)
        for event in self._events["saved"]:
            saved[event.key] = max(saved[event.key], event.data["version"])
        for document, last in {e.key: e.data["version"] for e in self._events["edited"]}.items():
            if saved[document] < last:
                yield f"the last arguments for document {document}, version {last}, never ran"

    def _old_arguments(self):
        for document, starts in self._by("document").items():
            newest = -1
            for start in starts:
                version = start.data["version"]
                if version < newest and not self._is_disturbed(start, start.time):
                    yield f"document {document}: version {version} started after version {newest}"
                newest = max(newest, version)

    def _out_of_order(self):
        for start in self._having("after"):
            after, previous, expected = map(start.data.get, ("after", "previous", "expected"))
            if any(self._ended.get(key, float("inf")) > start.time for key in after):
                yield f"{start.key} started before the steps that it waits for had ended"
            elif previous != expected and not self._found_inputs_gone(start):
                yield f"{start.key} was given {previous}, not {expected}"

    def _found_inputs_gone(self, start):
        """Whether another worker finished the step, while this run was frozen or cut off."""
        previous, entered = start.data["previous"], start.data["entered"]
        others = [run for run in self._starts[start.key] if run is not start]
        overtaken = any(entered < run.time < start.time for run in others)
        gone = previous is None or (isinstance(previous, list) and not any(previous))
        return gone and (overtaken or self._may_be_disowned(start, start.time))

    def _rewound(self):
        """However it was interrupted, a resumable job repeats only the item that it was at."""
        furthest = collections.defaultdict(int)
        for start in self._having("item"):
            job, item = _job(start.key), start.data["item"]
            if item < furthest[job] and self._is_followed_up(start):
                yield f"{job} went back to item {item} after it had reached {furthest[job]}"
            if not in_failover(self._spells, start.time):
                furthest[job] = max(furthest[job], item)

    def _is_followed_up(self, start):
        """Whether its checkpoint was accepted, which shows that its worker still had the job."""
        following = self._starts.get(f"{_job(start.key)}/{start.data['item'] + 1}", ())
        return any(other.pid == start.pid and other.time > start.time for other in following)

    def _crowded(self):
        for gate, starts in self._by("crowd").items():
            changes = []
            for start in starts:
                if not self._may_be_disowned(start, stop := self._stop(start)):
                    changes += [(start.time, 1), (stop, -1)]
            running = itertools.accumulate(change for _, change in sorted(changes))
            most, time = max(zip(running, sorted(changes), strict=True), default=(0, None))
            if most > CONCURRENCY:
                yield f"{most} jobs ran at once at gate {gate}, at {time[0]}: over {CONCURRENCY}"

    def _too_fast(self):
        for gate, starts in self._by("meter").items():
            times = sorted(s.time for s in starts if not self._may_be_disowned(s, s.time))
            spans = [
                (last - first, first) for first, last in zip(times, times[RATE:], strict=False)
            ]
            span, time = min(spans, default=(WINDOW, None))
            if span < WINDOW - CLERICAL_DELAY:
                yield f"{RATE + 1} jobs started within {span:.3f} s at gate {gate}, from {time}"

    def _wrong_ticks(self):
        """During a failover, both primaries may send a tick's job."""
        ticks = {s.key for s in self._having("tick") if not in_failover(self._spells, s.time)}
        times = [start.time for start in self._events["start"]]
        due = (max(times) - min(times)) / TICK
        if len(ticks) > due + 3 or (due > 10 and not self._having("tick")):
            yield f"the schedule made {len(ticks)} jobs in {due:.0f} ticks"
