"""Which transaction a send follows, and how to act once it has committed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from django_integration.db import testcase
from django_integration.db.connections import Database, in_transaction
from redis_tasks.errors import ConfigurationError
from redis_tasks.protocol.commands import OutgoingJob


@dataclass(slots=True)
class Send:
    """The hook of one send. Django drops it with the savepoint or transaction that rolls back."""

    jobs: dict[str, bytes]  # by id; the bytes only of those that will be kept in their records
    action: Callable[[], None]

    @classmethod
    def of(cls, parcels: Sequence[OutgoingJob], action: Callable[[], None]) -> "Send":
        return cls({p.id: p.body if p.route and p.route.keep else b"" for p in parcels}, action)

    def __call__(self) -> None:
        self.action()


def sends(database: Database) -> Iterator[Send]:
    """Those that wait for this transaction, the latest first."""
    for _, hook, _ in reversed(database.run_on_commit):
        if isinstance(action := hook.func if isinstance(hook, testcase.Held) else hook, Send):
            yield action


def open_now(under_test: bool) -> list[Database]:
    """The caller's transactions. With `under_test`, those that a `TestCase` opened don't count."""
    found = in_transaction()
    return [db for db in found if not testcase.is_all_there_is(db)] if under_test else found


def to_follow(alias: str | None, under_test: bool) -> Database | None:
    """The transaction on `alias`; without one, on "default", or else on the first that has one."""
    if alias and alias not in connections.settings:
        known = ", ".join(connections.settings)
        raise ConfigurationError(f"using(database={alias!r}): DATABASES has only {known}.")
    if not (found := open_now(under_test)):
        return None
    by_alias = {database.alias: database for database in found}
    preferred = (alias,) if alias else (DEFAULT_DB_ALIAS, *connections.settings)
    return next((by_alias[name] for name in preferred if name in by_alias), None)


def is_manual(database: Database) -> bool:
    """Whether the app has turned autocommit off, and calls `commit()` itself."""
    return not (database.in_atomic_block and database.commit_on_exit)


def has_hooks(database: Database) -> bool:
    """Where `AUTOCOMMIT` is off in the settings, Django tells nobody of a commit."""
    return bool(database.settings_dict["AUTOCOMMIT"])


def on_commit(database: Database, action: Callable[[], None], under_test: bool) -> None:
    if under_test and testcase.depth(database):
        testcase.on_release(database, action)
    elif not is_manual(database):
        database.on_commit(action)
    elif has_hooks(database):  # Django runs them once autocommit is back on
        with transaction.atomic(database.alias, savepoint=False):
            database.on_commit(action)


def after_all(databases: Sequence[Database], action: Callable[[], None], under_test: bool) -> None:
    uncommitted = len(databases)

    def committed() -> None:
        nonlocal uncommitted
        uncommitted -= 1
        if not uncommitted:
            action()

    for database in databases:
        on_commit(database, committed, under_test)
