"""Breaks the outbox in the soak's own processes, to see that the audit notices."""

from itertools import chain, repeat

from redis_tasks.outbox import rows
from redis_tasks.outbox.table import OutboxTable


def no_outbox(settings):
    """Jobs wait in memory for the commit, so they are lost if Redis is away then."""
    settings["OUTBOX"] = False


def ignore_transactions(settings):
    """Every job is sent at once, so a rolled-back row has one too."""
    settings["TASK_DEFAULTS"] = {"on_commit": False}


def no_markers(settings):
    """Redis doesn't remember the outbox's jobs, so a row that is sent twice makes two."""
    replace = rows.replace
    rows.replace = lambda route, **changes: replace(route, **changes | {"once": False})
    # A fault may never strike between a send and its delete, so each process skips one delete.
    deletes = chain([lambda table, keys: None], repeat(OutboxTable.delete))
    OutboxTable.delete = lambda table, keys: next(deletes)(table, keys)


SABOTAGES = {each.__name__: each for each in (no_outbox, ignore_transactions, no_markers)}


def apply(name, settings):
    if name:
        SABOTAGES[name](settings)
