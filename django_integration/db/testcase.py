"""Inside a `TestCase` nothing commits, so the end of the app's outermost `atomic()` stands in.

Django has no hook for that moment. It releases the block's savepoint then, so this watches for
that, on the one connection and until the block ends.
"""

from collections.abc import Callable
from functools import partial

from django_integration.db.connections import Database

_NO_SAVEPOINT = "none"  # makes Django report the end of an `atomic(savepoint=False)` too


class Held(partial[None]):
    """Tells our hooks from the app's, which are left to `captureOnCommitCallbacks`."""


def depth(database: Database) -> int:
    """How many of the open atomic blocks are the test's own."""
    return sum(getattr(block, "_from_testcase", False) for block in database.atomic_blocks)


def is_all_there_is(database: Database) -> bool:
    return 0 < depth(database) == len(database.atomic_blocks)


def on_release(database: Database, action: Callable[[], None]) -> None:
    if "savepoint_commit" not in vars(database):
        _watch(database)
    database.on_commit(Held(action))  # Django drops it if an inner savepoint rolls back


def _watch(database: Database) -> None:
    position = depth(database) - 1  # the first block of all has no entry
    checkpoints: list[str] = database.savepoint_ids
    outermost = checkpoints[position] = checkpoints[position] or _NO_SAVEPOINT
    real_release, real_rollback = database.savepoint_commit, database.savepoint_rollback

    def rollback(savepoint: str) -> None:
        if savepoint == _NO_SAVEPOINT:
            database.needs_rollback = True
        else:
            real_rollback(savepoint)

    def release(savepoint: str) -> None:
        if savepoint != outermost:
            return real_release(savepoint)
        del database.savepoint_commit, database.savepoint_rollback
        hooks = database.run_on_commit
        database.run_on_commit = [hook for hook in hooks if not isinstance(hook[1], Held)]
        if savepoint != _NO_SAVEPOINT:
            real_release(savepoint)
        if not database.needs_rollback:
            for _, action, _ in hooks:
                if isinstance(action, Held):
                    action()

    vars(database).update(savepoint_commit=release, savepoint_rollback=rollback)
