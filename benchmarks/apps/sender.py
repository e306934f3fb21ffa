"""The sending side of a measurement: `python sender.py ACTION` prints its figures as JSON."""

import importlib
import json
import os
import random
import sys
import time
from dataclasses import asdict
from functools import partial

import work
from work import case

TEXT = "x" * case.payload
WARM_UP = 20


def calls(count, start=0):
    numbers = range(start, start + count)
    if not case.realistic:
        return ((number, TEXT) for number in numbers)
    from orders import make_order

    convert = asdict if case.app == "celery_app" else lambda order: order  # Celery takes no class
    return [(number, convert(make_order(number))) for number in numbers]


def load_app():
    work.set_up_framework()
    return importlib.import_module(case.app)


def fastest_send(app):
    names = (f"send_{case.feature}", "send_bulk", "send_each")
    return next(getattr(app, name) for name in names if hasattr(app, name))


def send_in_transactions(app, calls):
    from django.contrib.auth.models import User
    from django.db import transaction
    from django.utils import timezone

    for call in calls:
        with transaction.atomic():
            User.objects.filter(username="reader").update(last_login=timezone.now())
            if getattr(app, "FOLLOWS_TRANSACTIONS", False):
                app.send_each([call])
            else:
                transaction.on_commit(partial(app.send_each, [call]))


def timed(send):
    arguments, started = calls(case.jobs), time.monotonic_ns()
    send(arguments)
    return {"started": started, "send_rate": case.jobs * 1e9 / (time.monotonic_ns() - started)}


def await_worker(app):
    """Wait until the worker is up, by sending enough jobs for one mark and waiting for it."""
    app.send_each(calls(case.stride, start=case.jobs))
    while not os.path.getsize(case.marks):
        time.sleep(0.01)


def migrate():
    load_app()
    from django.contrib.auth.models import User
    from django.core.management import call_command

    call_command("migrate", verbosity=0)
    User.objects.get_or_create(username="reader")
    missing = range(User.objects.count(), work.USERS)
    User.objects.bulk_create((User(username=f"user{number}") for number in missing), 5_000)


def first_send():
    for module in ("core.wsgi", "contrib.auth.hashers", "db.models", "db.backends.postgresql.base"):
        importlib.import_module(f"django.{module}")
    started = time.monotonic()
    load_app().send_each(calls(1))
    return {"ms": (time.monotonic() - started) * 1000}


def fill():
    fastest_send(load_app())(calls(case.jobs))


def send():
    app = load_app()
    send = getattr(app, f"send_{case.feature}", app.send_each)
    if case.feature == "transaction":
        send = partial(send_in_transactions, app)
    send(calls(WARM_UP))
    return {**timed(send), "sent": WARM_UP + case.jobs}


def flow():
    app = load_app()
    await_worker(app)
    delay = work.DELAY if case.feature in ("delayed", "debounce") else 0
    return {**timed(fastest_send(app)), "delay": delay}


def trickle():
    def stamped_calls():
        for _ in range(case.jobs):
            # Vary the pause, so that the sends don't keep step with a polling worker.
            time.sleep(random.uniform(0.005, 0.015))
            yield time.monotonic_ns(), TEXT

    app = load_app()
    await_worker(app)
    app.send_each(stamped_calls())


def commands():
    from commands import time_commands

    return time_commands(load_app())


if __name__ == "__main__":
    actions = {f.__name__: f for f in (migrate, first_send, fill, send, flow, trickle, commands)}
    print(json.dumps(actions[sys.argv[1]]()))
