"""What a sender's threads do. Each job has a key of its own, which is also the key of its row.

The ledger gets these events:

sending      a job is about to be sent: "in" its row's transaction, "after" it, or "outside" any
accepted     a send that no transaction holds has returned
committed    the sender has committed these rows
rolled_back  the sender has rolled these rows back
raised       a request failed
"""

import contextlib
import itertools
import random
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from redis_tasks import enqueue_many
from tests.support import ledger

THREADS = 4
_LONGEST_PAUSE = 0.08


class _Rollback(Exception):
    pass


class _Request:
    def __init__(self, shop, has_order, tasks, name, seed):
        self._shop, self._has_order, self._tasks = shop, has_order, tasks
        self._rng = random.Random(f"{seed}/{name}")
        self._keys = (f"{name}.{number}" for number in itertools.count())
        self._name = name
        self._rows = []  # those that a commit would keep

    def serve(self):
        ways = {self.one: 4, self.several: 2, self.many: 2, self.savepoints: 3}
        ways |= {self.on_commit: 3, self.outside: 3}
        [self._way] = self._rng.choices(list(ways), list(ways.values()))
        try:
            with self._shop.request(), contextlib.suppress(_Rollback):
                self._way()
        except Exception as error:
            traceback.print_exc()
            details = {"error": type(error).__name__, "message": str(error)}
            ledger.record("raised", self._name, way=self._way.__name__, **details)
        self._pause()

    def one(self):
        with self._transaction():
            self._order()

    def several(self):
        with self._transaction():
            for _ in range(self._rng.randint(2, 4)):
                self._order()

    def many(self):
        with self._transaction():
            keys = [self._add_row("in") for _ in range(self._rng.randint(2, 8))]
            enqueue_many([self._task().prepare(key) for key in keys])

    def savepoints(self):
        with self._transaction():
            self._nest(depth=2)

    def on_commit(self):
        with self._transaction():
            key = self._add_row("after")
            self._open.on_commit(lambda: self._send_now([key]))

    def outside(self):
        if self._rng.random() < 0.5:
            self._has_order(self._name)  # a view that only reads never commits
        count = self._rng.choice([1, 1, 1, 5])
        self._send_now([self._announce("outside", "no transaction") for _ in range(count)])

    @contextlib.contextmanager
    def _transaction(self):
        with self._shop.transaction(self._rng) as self._open:
            yield
            self._pause()  # this lets a kill find the transaction open
            self._perhaps_roll_back(0.3)
        ledger.record("committed", self._name, rows=self._rows)

    def _nest(self, depth):
        if self._rng.random() < 0.6:
            self._order()
        if depth:
            kept = len(self._rows)
            with contextlib.suppress(_Rollback), self._open.savepoint():
                self._order()
                self._nest(depth - 1)
                self._perhaps_roll_back(0.5, kept)
            if self._rng.random() < 0.6:
                self._order()

    def _perhaps_roll_back(self, chance, kept=0):
        if self._rng.random() < chance:
            ledger.record("rolled_back", self._name, rows=self._rows[kept:])
            del self._rows[kept:]
            raise _Rollback

    def _order(self):
        self._task().delay(self._add_row("in"))

    def _add_row(self, when):
        self._rows.append(key := self._announce(when, self._open.name))
        self._open.add_order(key)
        return key

    def _announce(self, when, where):
        key, way = next(self._keys), f"{self._way.__name__}, {where}"
        ledger.record("sending", key, when=when, way=way)
        return key

    def _send_now(self, keys):
        if len(keys) == 1:
            self._task().delay(keys[0])
        else:
            enqueue_many([self._task().prepare(key) for key in keys])
        for key in keys:
            ledger.record("accepted", key)

    def _task(self):
        return self._rng.choice(self._tasks)

    def _pause(self):
        time.sleep(self._rng.uniform(0, _LONGEST_PAUSE))


def send(shop, has_order, tasks, sender, seed):
    """Serve requests in several threads, until the gate "enough" opens."""

    def serve(thread):
        for number in itertools.count():
            if ledger.gate_is_open("enough"):
                return
            _Request(shop, has_order, tasks, f"{sender}.{thread}.{number}", seed).serve()

    with ThreadPoolExecutor(THREADS) as threads:
        results = threads.map(serve, range(THREADS))
        print("sender ready", flush=True)
        list(results)
