"""What every contender's jobs do, and how they tell the harness that they ran.

The modules in this folder run in the contenders' own environments. Each `*_app` declares the
tasks, and ways to send an iterable of their arguments: `send_each` one at a time, `send_bulk` if
the library has a bulk API, and `send_FEATURE` where a feature needs a call of its own.
"""

import importlib
import itertools
import json
import os
import time
from types import SimpleNamespace

case = SimpleNamespace(**json.loads(os.environ["BENCH_CASE"]))

QUEUES = [f"q{number}" for number in range(case.queues)]
CHAIN_LENGTH = 10 * case.growth
GROUP_SIZE = 100 * case.growth
BATCH_SIZE = 500
DELAY = 0.2
KEYS = 1_000
USERS = 50_000
UNREACHED_LIMIT = 1_000_000
UNREACHED_CONCURRENCY = 1_000

_marks = os.open(case.marks, os.O_WRONLY | os.O_APPEND)
_finished = itertools.count(1)
_stride = case.stride


def noop(number):
    # Only one job in `stride` writes a mark, which is a timestamp. The rest only bump a counter.
    if not next(_finished) % _stride:
        os.write(_marks, b"%d\n" % time.monotonic_ns())


def nap(number):
    time.sleep(0.01)
    noop(number)


def query(number):
    from django.contrib.auth.models import User

    User.objects.get(username="reader")
    noop(number)


def select(number):
    from flask_site import User, db

    db.session.execute(db.select(User).filter_by(username="reader")).scalar_one()
    noop(number)


def order(number):
    from shop import confirm_order

    confirm_order(1 + number % USERS)
    noop(number)


def update(*numbers):
    from django.contrib.auth.models import User

    User.objects.filter(pk__in=[1 + number % USERS for number in numbers]).update(is_staff=True)
    for number in numbers:
        noop(number)


def run_batch(numbers):
    if run is update:
        return update(*numbers)
    for number in numbers:
        run(number)


def pickup(sent_at):
    os.write(_marks, b"%d\n" % (time.monotonic_ns() - sent_at))


def in_app_context(number):
    from flask_site import app

    with app.app_context():
        body(number)


body = {f.__name__: f for f in (noop, nap, query, select, order, update, pickup)}[case.body]
# The peers have no Flask integration, so each of their jobs pushes the context itself.
run = in_app_context if case.framework == "flask" and not case.ours else body


def set_up_framework():
    """Prepare this thread to use the framework, as a script would."""
    if case.framework == "django":
        importlib.import_module("django").setup()
    elif case.framework == "flask":
        importlib.import_module("flask_site").app.app_context().push()


def is_slow(number):
    return number % 100 == 0


def queue_of(number):
    return QUEUES[number % len(QUEUES)]


def key_of(number):
    return f"k{number % KEYS:04}"


def priority_of(number):
    return 1 + number % 10


def batches(items, size):
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield batch
