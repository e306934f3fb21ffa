"""What the web process sends. The ledger hears of each piece of work once Redis has accepted it.

A kind of load takes a fresh key and a random source, sends jobs, and returns the keys of the work
that is now owed, with how many jobs that is.
"""

import itertools
import random
import time

from redis_tasks import BrokerUnavailable, JobFailed, admin, chain, enqueue_many, get_job, group
from tests.chaos import tasks
from tests.chaos.terms import QUEUES
from tests.support import ledger


def _keys(key, count):
    return [f"{key}.{number}" for number in range(count)]


def _anywhere(task, rng, **options):
    return task.using(queue=rng.choice(QUEUES), **options)


def _many(task, key, count, *arguments):
    keys = _keys(key, count)
    enqueue_many(task.prepare(each, *arguments) for each in keys)
    return keys, count


def bulk(key, rng):
    return _many(_anywhere(tasks.plain, rng), key, rng.randint(20, 200))


def single(key, rng):
    _anywhere(tasks.plain, rng).delay(key, rng.choice([0, 0.002, 0.02, 0.1, 0.5]))
    return [key], 1


def large(key, rng):
    return _many(_anywhere(tasks.plain, rng), key, rng.randint(1, 3), 0, "x" * 50_000)


def asynchronous(key, rng):
    return _many(_anywhere(tasks.awaiting, rng), key, 30, rng.choice([0, 0.05, 0.3]))


def delayed(key, rng):
    return _many(_anywhere(tasks.plain, rng, countdown=rng.uniform(0.01, 2)), key, 30)


def prioritized(key, rng):
    return _many(_anywhere(tasks.plain, rng, priority=rng.choice([-5, 1, 100])), key, 30)


def retried(key, rng):
    keys, count = _many(_anywhere(tasks.flaky, rng), key, 5)
    return [f"{each}/{attempt}" for each in keys for attempt in (1, 2)], count


def resumable(key, rng):
    items = rng.randint(3, 40)
    _anywhere(tasks.resumable, rng).delay(key, items)
    return [f"{key}/{part}" for part in ("step", *range(items))], 1


def tracked(key, rng):
    keys = _keys(key, 10)
    jobs = enqueue_many(_anywhere(tasks.tracked, rng).prepare(each) for each in keys)
    for each, job in zip(keys, jobs, strict=True):
        ledger.record("promised", job.id, outcome=each.upper())
    return keys, len(keys)


def failing(key, rng):
    _anywhere(tasks.failing, rng).delay(key)
    return [key, f"{key}/mourned"], 1


def cancelled(key, rng):
    """While it is scheduled, waiting or running."""
    job = _anywhere(tasks.endless, rng, countdown=rng.choice([0, 0, 5])).delay(key)
    time.sleep(rng.uniform(0, 0.02))
    _insist(job.cancel)
    ledger.record("promised", job.id, outcome="cancelled")
    return [f"{key}/mourned"], 1


def unique(key, rng):
    name = rng.randrange(3)
    return _merged(key, [tasks.unique.prepare(name)] * 3)


def debounced(key, rng):
    name = rng.randrange(3)
    return _merged(key, [tasks.debounced.prepare(name, each) for each in _keys(key, 3)])


def _merged(key, calls):
    """One script takes in all these calls, so they must become one job."""
    ids = {job.id for job in enqueue_many(calls)}
    ledger.record("merged", key, ids=list(ids))
    return list(ids), 0  # an earlier call may have made that job


def crowded(key, rng):
    return _many(tasks.crowded, key, 15, rng.randrange(2))


def metered(key, rng):
    return _many(tasks.metered, key, 30, rng.randrange(4))


def chained(key, rng):
    keys = _keys(key, rng.randint(2, 6))
    steps = [_anywhere(tasks.link, rng).prepare(each, keys[:n][-1:]) for n, each in enumerate(keys)]
    chain(*steps).delay()
    return keys, len(keys)


def grouped(key, rng):
    keys = _keys(key, rng.randint(2, 30))
    members = [_anywhere(tasks.link, rng).prepare(each, []) for each in keys]
    group(members, then=_anywhere(tasks.link, rng).prepare(key, keys)).delay()
    return [*keys, key], len(keys) + 1


_WEIGHTS = {bulk: 8, single: 20, asynchronous: 2, delayed: 2, prioritized: 2} | dict.fromkeys(
    [retried, resumable, tracked, failing, cancelled, unique, debounced, crowded, metered], 1
)
_WEIGHTS |= {chained: 2, grouped: 2, large: 1}


def _insist(action):
    while True:
        try:
            return action()
        except BrokerUnavailable:
            time.sleep(0.05)


class Sender:
    def __init__(self, seed):
        self._rng = random.Random(seed)
        self._kinds = itertools.chain(
            _WEIGHTS, iter(lambda: self._rng.choices([*_WEIGHTS], [*_WEIGHTS.values()])[0], None)
        )
        self._numbers = itertools.count()
        self.accepted = 0

    def start_marathon(self):
        tasks.resumable.delay("marathon", None)
        ledger.record("accepted", ["marathon/step"])

    def send_until(self, total, per_second):
        while self.accepted < total:
            kind, started = next(self._kinds), time.monotonic()
            key = f"{kind.__name__}-{next(self._numbers)}"
            try:
                owed, jobs = kind(key, random.Random(self._rng.random()))
            except BrokerUnavailable as error:
                ledger.record("refused", key, in_doubt="sent" in str(error))
                continue
            ledger.record("accepted", owed)
            self.accepted += jobs
            time.sleep(max(0, started + jobs / per_second - time.monotonic()))

    def outcome(self, job_id):
        job = get_job(job_id)
        try:
            return job.result(timeout=0)
        except (JobFailed, TimeoutError):
            return job.status()

    def dead(self):
        return [(job.id, job.task, job.error) for job in admin.jobs("dead")]

    def revive_crashed(self):
        crashed = [job_id for job_id, _, error in self.dead() if error.startswith("Crash")]
        if crashed:
            admin.retry(*crashed)
        return crashed
