"""Finds the transaction that a send must follow, and sends from Django's `on_commit` hook."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from django_integration.db.connections import Database, in_transaction
from redis_tasks.app.transactions import Transactions
from redis_tasks.config.options import Options
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.commands import OutgoingJob


class CommitHook:
    """One of our `on_commit` hooks. Django drops it if its savepoint or transaction rolls back."""

    __slots__ = ("action", "jobs")

    def __init__(self, action: Callable[[], None], jobs: Sequence[OutgoingJob] = ()) -> None:
        self.action = action
        # The hook lives until the commit, so it keeps only the bodies that someone may ask for.
        self.jobs = {
            job.id: job if job.route and job.route.keep else OutgoingJob(job.queue, job.id, b"")
            for job in jobs
        }

    def __call__(self) -> None:
        self.action()


def hooks_of(database: Database) -> Iterator[CommitHook]:
    """Yield our hooks that wait for this database's commit, the latest first."""
    return (hook for _, hook, _ in reversed(database.run_on_commit) if isinstance(hook, CommitHook))


class OnCommitTransactions(Transactions):
    """Keeps jobs in memory until the commit. This is what `OUTBOX = False` selects."""

    def defer(self, jobs: Sequence[OutgoingJob], options: Options) -> bool:
        if options.session is not None:
            return super().defer(jobs, options)  # this refuses the option
        if not (options.database or in_transaction()):
            return False
        database = self._database_to_follow(options.database)
        return (
            database is not None
            and options.on_commit is not False
            and self.hold(database, jobs, options)
        )

    def after_commit(self, action: Callable[[], None]) -> bool:
        databases = self.open_databases()
        uncommitted = len(databases)

        def committed() -> None:
            nonlocal uncommitted
            uncommitted -= 1
            if not uncommitted:
                action()

        for database in databases:
            self.add_hook(database, CommitHook(committed))
        return bool(databases)

    def pending(self, job_id: str) -> OutgoingJob | None:
        hooks = (hook for database in in_transaction() for hook in hooks_of(database))
        return next((hook.jobs[job_id] for hook in hooks if job_id in hook.jobs), None)

    def open_databases(self) -> list[Database]:
        """Return the databases on which the calling code has a transaction open."""
        return in_transaction()

    def hold(self, database: Database, jobs: Sequence[OutgoingJob], options: Options) -> bool:
        """Send the jobs after this database's commit. Return False if they must go now."""
        if is_manual(database):
            raise transaction.TransactionManagementError(
                f"with autocommit off on database {database.alias!r}, only the outbox can "
                "hold a job until the commit. Turn it on, or send using(on_commit=False)."
            )
        self.add_hook(database, CommitHook(partial(self.send_committed, jobs, options), jobs))
        return True

    def add_hook(self, database: Database, hook: CommitHook) -> None:
        if not is_manual(database):
            database.on_commit(hook)
        elif runs_hooks(database):  # Django will run it once autocommit is back on
            with transaction.atomic(database.alias, savepoint=False):
                database.on_commit(hook)

    def _database_to_follow(self, alias: str | None) -> Database | None:
        """Return `alias` if it is in a transaction. With no alias, prefer the default database."""
        if alias and alias not in connections.settings:
            known = ", ".join(connections.settings)
            raise ConfigurationError(f"using(database={alias!r}): DATABASES has only {known}.")
        by_alias = {database.alias: database for database in self.open_databases()}
        preferred = (alias,) if alias else (DEFAULT_DB_ALIAS, *connections.settings)
        return next((by_alias[name] for name in preferred if name in by_alias), None)


def runs_hooks(database: Database) -> bool:
    """Return False if `AUTOCOMMIT` is off in the settings. Django then never reports a commit."""
    return bool(database.settings_dict["AUTOCOMMIT"])


def is_manual(database: Database) -> bool:
    """Return whether the app has turned autocommit off, and calls `commit()` itself."""
    return not (database.in_atomic_block and database.commit_on_exit)
