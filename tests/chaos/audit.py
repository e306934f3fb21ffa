"""What the ledger must show. It knows nothing of Redis."""

import collections
import itertools

from tests.chaos.terms import CONCURRENCY, RATE, TICK, WINDOW

# A job writes to the ledger a moment after its worker has counted it as started.
_CLERICAL_DELAY = 0.25


def _job(key):
    return key.partition("/")[0]


class Audit:
    def __init__(self, events, revived=()):
        self._events = collections.defaultdict(list)
        for event in events:
            self._events[event.kind].append(event)
        self._revived = set(revived)
        self._starts = collections.defaultdict(list)
        for start in self._events["start"]:
            self._starts[start.key].append(start)
        self._ended = {end.key: end.time for end in reversed(self._events["end"])}
        owed = {key for event in self._events["accepted"] for key in event.key} | {
            f"{event.key}/{item}"
            for event in self._events["through"]
            for item in range(event.data["items"])
        }
        if "marathon" not in self._keys("through"):
            owed.add("marathon/last")
        self.lost = sorted({_job(key) for key in owed - self._ended.keys()})
        self.repeated = sorted({_job(key) for key, runs in self._starts.items() if runs[1:]})

    def problems(self, harmless):
        if self.lost:
            yield f"{len(self.lost)} jobs were lost: {self.lost[:10]}"
        if harmless and self.repeated:
            yield f"{len(self.repeated)} jobs were repeated: {self.repeated[:10]}"
        yield from self._added()
        yield from self._unmerged()
        yield from self._out_of_order()
        yield from self._rewound()
        yield from self._crowded()
        yield from self._too_fast()
        yield from self._wrong_ticks()

    def _keys(self, kind):
        return {event.key for event in self._events[kind]}

    def _having(self, field):
        return [start for start in self._events["start"] if field in start.data]

    def _sole_runs(self, field):
        """By the value of `field`. A run that had to be repeated may have outlived its lease."""
        runs = collections.defaultdict(list)
        for start in self._having(field):
            if len(self._starts[start.key]) == 1 and start.key in self._ended:
                runs[start.data[field]].append(start)
        return runs.items()

    def _added(self):
        """A job may run again, but no fault may make a second job: no `on_failure`, no `then`."""
        refused = {event.key for event in self._events["refused"] if not event.data["in_doubt"]}
        for key, starts in self._starts.items():
            if _job(key).partition(".")[0] in refused:
                yield f"{key} ran, though its sender was told that it hadn't been sent"
            died_twice = any(start.data.get("of") in self._revived for start in starts)
            if len({start.data["id"] for start in starts}) > 1 and not died_twice:
                yield f"{key} became more than one job"

    def _unmerged(self):
        for event in self._events["merged"]:
            if len(event.data["ids"]) > 1:
                yield f"{event.key} wasn't merged: {event.data['ids']}"
        for start in self._having("last"):
            if not start.data["last"].endswith(".2"):
                yield f"{start.key} ran with {start.data['last']}, which a later call had replaced"

    def _out_of_order(self):
        for start in self._having("after"):
            after, previous = start.data["after"], start.data["previous"]
            if any(self._ended.get(key, float("inf")) > start.time for key in after):
                yield f"{start.key} started before the steps that it waits for had ended"
            # A worker that has lost the job may find its inputs gone.
            elif after and previous not in (after, *after) and not self._starts[start.key][1:]:
                yield f"{start.key} was given {previous}, not the results of {after}"

    def _rewound(self):
        """However it was interrupted, a resumable job repeats only the item that it was at."""
        furthest = collections.defaultdict(int)
        for start in self._having("item"):
            job, item = _job(start.key), start.data["item"]
            if item < furthest[job] and self._is_followed_up(start):
                yield f"{job} went back to item {item} after it had reached {furthest[job]}"
            furthest[job] = max(furthest[job], item)

    def _is_followed_up(self, start):
        """Whether its checkpoint was accepted, which shows that its worker still had the job."""
        following = self._starts.get(f"{_job(start.key)}/{start.data['item'] + 1}", ())
        return any(other.pid == start.pid and other.time > start.time for other in following)

    def _crowded(self):
        for gate, starts in self._sole_runs("crowd"):
            changes = [(s.time, 1) for s in starts] + [(self._ended[s.key], -1) for s in starts]
            most = max(itertools.accumulate(change for _, change in sorted(changes)))
            if most > CONCURRENCY:
                yield f"{most} jobs ran at once at gate {gate}, whose limit is {CONCURRENCY}"

    def _too_fast(self):
        for gate, starts in self._sole_runs("meter"):
            times = sorted(start.time for start in starts)
            spans = [last - first for first, last in zip(times, times[RATE:], strict=False)]
            if spans and min(spans) < WINDOW - _CLERICAL_DELAY:
                yield f"{RATE + 1} jobs started within {min(spans):.3f} s at gate {gate}"

    def _wrong_ticks(self):
        ticks = {start.key for start in self._having("tick")}
        times = [start.time for start in self._events["start"]]
        due = (max(times) - min(times)) / TICK
        if len(ticks) > due + 3 or (due > 10 and not ticks):
            yield f"the schedule made {len(ticks)} jobs in {due:.0f} ticks"
