"""Writes the jobs that are sent in a transaction to the outbox. This is the default."""

from collections.abc import Sequence
from functools import cache

from django.apps import apps
from django.db import router

from django_integration.db.connections import Database
from django_integration.db.outbox_table import OutboxTable
from django_integration.db.transactions import CommitHook, OnCommitTransactions, hooks_of
from redis_tasks.outbox import TransactionOutbox
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.utils.log import log


class _OutboxHook(CommitHook):
    """All of a transaction's hooks share one outbox, so the first to run forwards every job."""

    def __init__(self, outbox: TransactionOutbox, jobs: Sequence[OutgoingJob]) -> None:
        super().__init__(outbox.forward, jobs)
        self.outbox = outbox


class OutboxTransactions(OnCommitTransactions):
    def hold(self, database: Database, jobs: Sequence[OutgoingJob]) -> bool:
        if not is_allowed_on(database.alias):
            _warn_of_router(database.alias)
            return super().hold(database, jobs)
        earlier = (hook.outbox for hook in hooks_of(database) if isinstance(hook, _OutboxHook))
        outbox = next(earlier, None) or TransactionOutbox(OutboxTable(database), self.transport)
        outbox.add(jobs)
        self.add_hook(database, _OutboxHook(outbox, jobs))
        return True


def is_allowed_on(alias: str) -> bool:
    """Return whether the project's routers let `migrate` create the table on this database."""
    if not (router.routers and apps.is_installed("django_integration")):
        return True
    return router.allow_migrate_model(alias, apps.get_model("django_integration", "OutboxJob"))


@cache
def _warn_of_router(alias: str) -> None:
    log.warning(
        "a router keeps the outbox off database %r, so a job sent in a transaction there is lost "
        "if its send fails after the commit. Let django_integration migrate on it.",
        alias,
    )
