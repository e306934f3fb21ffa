"""Follows transactions for `EAGER` and `capture()`, which must also work inside a `TestCase`.

A `TestCase` never commits, so the end of the app's outermost `atomic()` counts as the commit.
Django has no hook for that moment, but it does release the block's savepoint. So this module
patches that call, on the one connection and only until the block ends.
"""

from collections.abc import Sequence
from functools import partial

from django_integration.db.connections import Database, in_transaction
from django_integration.db.transactions import CommitHook, OnCommitTransactions, runs_hooks
from redis_tasks.config.options import Options
from redis_tasks.protocol.commands import OutgoingJob

_NO_SAVEPOINT = "none"  # this id makes Django report the end of `atomic(savepoint=False)` too


class TestCaseTransactions(OnCommitTransactions):
    """Ignores the transactions that a `TestCase` has opened, and never uses the outbox."""

    def open_databases(self) -> list[Database]:
        return [db for db in in_transaction() if not 0 < _test_depth(db) == len(db.atomic_blocks)]

    def hold(self, database: Database, jobs: Sequence[OutgoingJob], options: Options) -> bool:
        if not runs_hooks(database):
            return False
        self.add_hook(database, CommitHook(partial(self.send_committed, jobs, options), jobs))
        return True

    def add_hook(self, database: Database, hook: CommitHook) -> None:
        if not _test_depth(database):
            return super().add_hook(database, hook)
        if "savepoint_commit" not in vars(database):
            _run_hooks_on_release(database)
        database.on_commit(hook)


def _test_depth(database: Database) -> int:
    """Return how many of the open atomic blocks belong to the `TestCase`."""
    return sum(getattr(block, "_from_testcase", False) for block in database.atomic_blocks)


def _run_hooks_on_release(database: Database) -> None:
    """Run our hooks when the app's outermost block ends. The app's own hooks are left alone."""
    position = _test_depth(database) - 1  # the very first block has no savepoint
    savepoints: list[str] = database.savepoint_ids
    outermost = savepoints[position] = savepoints[position] or _NO_SAVEPOINT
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
        entries = database.run_on_commit
        database.run_on_commit = [each for each in entries if not isinstance(each[1], CommitHook)]
        if savepoint != _NO_SAVEPOINT:
            real_release(savepoint)
        if not database.needs_rollback:
            for _, hook, _ in entries:
                if isinstance(hook, CommitHook):
                    hook()

    vars(database).update(savepoint_commit=release, savepoint_rollback=rollback)
