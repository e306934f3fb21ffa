"""What the web process sends. The ledger hears of each piece of work once Redis has accepted it.

A kind of load takes a fresh key and a random source, sends jobs, and returns the keys of the work
that is now owed, with how many jobs that is.
"""

import contextlib
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

from redis_tasks import BrokerUnavailable, JobFailed, admin, enqueue_many, get_job, group
from tests.chaos import tasks
from tests.chaos.flows import Flow
from tests.chaos.terms import DEBOUNCE, QUEUES, TIMEOUT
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
    name, called = rng.randrange(3), time.time()
    ids = _merged(key, [tasks.unique.prepare(name)] * 3)
    ledger.record("wanted", name, since=called)
    return ids, 0  # an earlier call may have made that job


def _merged(key, calls):
    """One script takes in all these calls, so they must become one job."""
    ids = list({job.id for job in enqueue_many(calls)})
    ledger.record("merged", key, ids=ids)
    return ids


def _limited(task, key, count, gate, rng):
    failing = {each: rng.random() < 0.2 for each in _keys(key, count)}
    enqueue_many(task.prepare(each, fails, gate) for each, fails in failing.items())
    return [f"{each}/{1 + fails}" for each, fails in failing.items()], count


def crowded(key, rng):
    task, gate = rng.choice(
        [(tasks.crowded, 0), (tasks.crowded, 1), (tasks.crowded_async, "async")]
    )
    return _limited(task, key, 25, gate, rng)


def metered(key, rng):
    return _limited(tasks.metered, key, 30, rng.randrange(2), rng)


def fair(key, rng):
    return _limited(tasks.taking_turns, key, 10, rng.randrange(5), rng)


def idempotent(key, rng):
    """The sender repeats its call after each error, and once more."""
    for _ in range(2):
        _insist(tasks.idempotent.using(idempotency_key=key).prepare(key).delay)
    return [key], 1


def notified(key, rng):
    """The notification comes before the job has started, while it sleeps, or while it waits."""

    def approve(job_id):
        _insist(lambda: get_job(job_id).notify("approval", f"{key}/approved"))

    try:
        job = _anywhere(tasks.approved, rng).delay(key, rng.choice([None, 3600]))
    except BrokerUnavailable as error:
        approve(error.unsent[0].id)  # Redis may have the job, which would then wait for ever
        raise
    time.sleep(rng.choice([0, 0.03, 0.1]))
    approve(job.id)
    return [f"{key}/approved"], 1


def batched(key, rng):
    return _many(tasks.batched, key, rng.randint(1, 50))


def tolerant(key, rng):
    failing = {each: rng.random() < 0.3 for each in _keys(key, 8)}
    calls = [_anywhere(tasks.member, rng).prepare(*each) for each in failing.items()]
    expected = ["Planned" if fails else each for each, fails in failing.items()]
    then = _anywhere(tasks.summary, rng).prepare(f"{key}.then", list(failing), expected)
    group(calls, then, allow_failures=True).delay()
    return [*failing, f"{key}.then"], len(calls) + 1


def chained(key, rng):
    return _send(Flow(key, rng), Flow.chain, depth=1, most=6)


def grouped(key, rng):
    return _send(Flow(key, rng), Flow.gathered, depth=1, most=30)


def nested(key, rng):
    return _send(Flow(key, rng), Flow.chain, depth=3, most=3)


def large_results(key, rng):
    return _send(Flow(key, rng, size=1_000_000), Flow.fanned_out, depth=1, most=6)


def _send(flow, shape, depth, most):
    workflow, _ = shape(flow, None, depth, most)
    workflow.delay()
    return flow.keys, len(flow.keys)


def hanging(key, rng):
    return _among_healthy_jobs(key, rng, tasks.guilty, False, None)


def holding_the_gil(key, rng):
    return _among_healthy_jobs(key, rng, tasks.guilty, True, rng.choice([None, TIMEOUT + 1]))


def blocking_the_loop(key, rng):
    return _among_healthy_jobs(key, rng, tasks.guilty_async, rng.choice([None, TIMEOUT + 1]))


def _among_healthy_jobs(key, rng, guilty, *arguments):
    """Those ahead of the guilty job reach their timeouts before it does."""
    keys, queue = _keys(key, 12), rng.choice(QUEUES)
    healthy = itertools.cycle([tasks.healthy, tasks.healthy_async])
    calls = [next(healthy).using(queue=queue).prepare(each) for each in keys]
    calls.insert(6, guilty.using(queue=queue).prepare(key, *arguments))
    ledger.record("doomed", enqueue_many(calls)[6].id)
    return [*keys, f"{key}/mourned"], len(calls)


_WEIGHTS = {bulk: 8, single: 20, asynchronous: 2, delayed: 2, prioritized: 2}
_WEIGHTS |= dict.fromkeys([retried, resumable, tracked, failing, cancelled, unique, large], 1)
_WEIGHTS |= {crowded: 2, metered: 1, chained: 1, grouped: 1, nested: 2, large_results: 0.2}
_WEIGHTS |= dict.fromkeys([fair, idempotent, notified, batched, tolerant], 1)
_WEIGHTS |= dict.fromkeys([hanging, holding_the_gil, blocking_the_loop], 0.1)
_KINDS = {kind.__name__: kind for kind in _WEIGHTS}
_EDITORS = 3


def _insist(action):
    while True:
        try:
            return action()
        except BrokerUnavailable:
            time.sleep(0.05)


class Sender:
    """Sends in threads of its own, so that no fault finds the site idle."""

    def __init__(self, seed, load):
        self._seed, self._load = seed, load
        self._total = float("inf")
        self._threads = ThreadPoolExecutor(1 + _EDITORS)
        self._under_way = []
        self.accepted = 0

    def start_marathon(self):
        _insist(tasks.resumable.using(idempotency_key="marathon").prepare("marathon", None).delay)
        ledger.record("accepted", ["marathon/step"])

    def start(self, per_second):
        self._under_way = [self._threads.submit(self._send, per_second)]
        if "debounced" in self._load:
            self._under_way += [self._threads.submit(self._edit, n) for n in range(_EDITORS)]

    def progress(self):
        """Return how many jobs have been accepted. Raises the error that ended a thread."""
        for future in self._under_way:
            if future.done():
                future.result()
        return self.accepted

    def stop_at(self, total):
        self._total = total

    def has_stopped(self):
        return all(future.done() for future in self._under_way)

    def _send(self, per_second):
        """Every kind comes once, however small the total."""
        rng, kinds = random.Random(self._seed), [_KINDS[n] for n in self._load if n in _KINDS]
        weights = [_WEIGHTS[kind] for kind in kinds]
        for number in itertools.count():
            if number >= len(kinds) and self.accepted >= self._total:
                return
            kind = kinds[number] if number < len(kinds) else rng.choices(kinds, weights)[0]
            key, started = f"{kind.__name__}-{number}", time.monotonic()
            with _noting_refusal(key):
                owed, jobs = kind(key, random.Random(rng.random()))
                ledger.record("accepted", owed)
                self.accepted += jobs
                time.sleep(max(0, started + jobs / per_second - time.monotonic()))

    def _edit(self, editor):
        """Edit one document after another, while the runs of earlier edits go on or fail."""
        rng = random.Random(f"{self._seed} {editor}")
        for document in itertools.count(editor, _EDITORS):
            key = f"document-{document}"
            task = rng.choice([tasks.debounced, tasks.debounced, tasks.debounced_in_line])
            with _noting_refusal(key):  # a call that is in doubt is its document's last
                for version in range(rng.randint(2, 4)):
                    run = rng.choice([0, 0, 1.5]), version == 0 or rng.random() < 0.3
                    keys = _keys(f"{key}-{version}", 3)
                    _merged(key, [task.prepare(document, version, k, *run) for k in keys])
                    ledger.record("edited", document, version=version)
                    time.sleep(DEBOUNCE * rng.uniform(0.8, 2.5))
            if self._under_way[0].done():
                return

    def cancel(self, job_id):
        _insist(get_job(job_id).cancel)

    def outcome(self, job_id):
        job = get_job(job_id)
        try:
            return _insist(lambda: job.result(timeout=0))
        except (JobFailed, TimeoutError):
            return job.status()

    def dead(self):
        return _insist(lambda: [(job.id, job.task, job.error) for job in admin.jobs("dead")])


@contextlib.contextmanager
def _noting_refusal(key):
    try:
        yield
    except BrokerUnavailable as error:
        ledger.record("refused", key, in_doubt="sent" in str(error))
        time.sleep(0.05)
