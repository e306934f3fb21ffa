"""Breaks the protocol in the soak's own processes. The product has no such switch."""

import itertools

from redis_tasks import verdicts
from redis_tasks.broker.messages import DONE


def drop_orphans():
    """The sweep throws away what a dead worker held. Jobs are lost."""
    verdicts.after_crash = lambda *arguments, **options: DONE


def drop_acknowledgements():
    """One finished job in ten goes back to the queue, and is repeated."""
    acknowledge, turns = verdicts.after_success, itertools.cycle([False] * 9 + [True])

    def sometimes(run, *arguments):
        if next(turns) and not run.past.started:
            return verdicts.hand_back(run, started=True)
        return acknowledge(run, *arguments)

    verdicts.after_success = sometimes


SABOTAGES = {each.__name__: each for each in (drop_orphans, drop_acknowledgements)}


def apply(name):
    if name:
        SABOTAGES[name]()
