"""How Django plugs in. Each of the jobs named here has a module of its own."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from asgiref.sync import AsyncToSync, sync_to_async
from django.conf import settings
from django.core.signals import setting_changed
from django.db.models import Model, QuerySet
from django.db.transaction import TransactionManagementError
from django.utils.functional import Promise

from django_integration.db import lifecycle, outbox, transactions
from django_integration.db.connections import borrowed, in_transaction
from django_integration.discovery import import_app_tasks
from redis_tasks.app.application import Integration
from redis_tasks.config.options import Options
from redis_tasks.protocol.commands import OutgoingJob
from redis_tasks.serialization import tags

T = TypeVar("T")
A = TypeVar("A")


class Django(Integration):
    def config(self) -> Any:
        return getattr(settings, "REDIS_TASKS", {})

    def url_setting(self) -> Any:
        return getattr(settings, "REDIS_TASKS_URL", None)

    def timezone(self) -> str:
        return settings.TIME_ZONE or super().timezone()

    def import_tasks(self) -> None:
        import_app_tasks()
        super().import_tasks()
        if "django.tasks" in sys.modules and len(settings.TASKS) > 1:
            from django_integration.backend import adopt_tasks_of_other_backends

            adopt_tasks_of_other_backends()

    def worker_command(self) -> list[str]:
        module = ["--settings", settings.SETTINGS_MODULE] if settings.SETTINGS_MODULE else []
        return [sys.executable, "-m", "django", "tasks", "worker", *module]

    def send(self, parcels: Sequence[OutgoingJob], options: Options) -> None:
        if not (options.database or in_transaction()):
            return self.deliver(parcels)
        intercepted = self.intercept is not None
        database = transactions.to_follow(options.database, intercepted)
        if database is None or options.on_commit is False:
            return self.deliver(parcels)
        if intercepted:
            if not transactions.has_hooks(database):
                return self.deliver(parcels)
        else:
            if self.settings.outbox:
                if outbox.is_allowed_on(database.alias):
                    return outbox.store(self, database, parcels)
                outbox.warn_of_router(database.alias)
            if transactions.is_manual(database):
                raise TransactionManagementError(
                    f"with autocommit off on database {database.alias!r}, only the outbox can "
                    "hold a job until the commit. Turn it on, or send using(on_commit=False)."
                )
        send = transactions.Send.of(parcels, partial(self.deliver_held, parcels))
        transactions.on_commit(database, send, intercepted)

    def after_commit(self, action: Callable[[], None]) -> bool:
        intercepted = self.intercept is not None
        if found := transactions.open_now(intercepted):
            transactions.after_all(found, action, intercepted)
        return bool(found)

    def is_uncommitted(self, job_id: str) -> bool:
        return self.uncommitted(job_id) is not None

    def uncommitted(self, job_id: str) -> bytes | None:
        """The job, if it waits for the caller's commit. Empty unless its record will keep it."""
        sends = (send for db in in_transaction() for send in transactions.sends(db))
        return next((send.jobs[job_id] for send in sends if job_id in send.jobs), None)

    async def offload(self, call: Callable[[], T]) -> T:
        return await sync_to_async(_in_callers_transaction(call))()

    def block_on(self, call: Callable[[], T]) -> T:
        if parent := getattr(AsyncToSync.executors, "current", None):  # it has a test's connections
            return cast(T, parent.submit(call).result())
        return super().block_on(_in_callers_transaction(call))

    def run(self, call: Callable[[A], T], job: A) -> T:
        if self.intercept is not None:  # the connections are those of the test or the view
            return call(job)
        lifecycle.adopt_connections()
        return lifecycle.run(call, job)

    async def arun(self, call: Callable[[A], Awaitable[T]], job: A) -> T:
        if self.intercept is None:
            lifecycle.adopt_connections()
        return await lifecycle.arun(call, job)

    async def await_for_thread(self, coroutine: Awaitable[T]) -> T:
        return await lifecycle.arun(lambda awaited: awaited, coroutine)

    def end_thread(self) -> None:
        lifecycle.end_thread()

    def duties(self) -> Sequence[Callable[[], float]]:
        from django_integration.db.relay import relays  # a web process has no use for it

        return relays(self) if self.settings.outbox else ()


def _in_callers_transaction(call: Callable[[], T]) -> Callable[[], T]:
    """For another thread, where the loop itself runs inside `atomic()`."""
    callers = in_transaction()
    return borrowed(callers)(call) if callers else call


def _advise(value: Any) -> str | None:
    if isinstance(value, Model):
        return f"Pass its primary key, {value._meta.model_name}.pk"
    if isinstance(value, QuerySet):
        return "Pass primary keys: list(queryset.values_list('pk', flat=True))"
    return None


def _on_setting_changed(setting: str, **kwargs: Any) -> None:
    if setting in ("REDIS_TASKS", "REDIS_TASKS_URL"):
        integration.forget_settings()


integration = Django()
tags.TEXT_CLASSES.append(Promise)
tags.ADVICE.append(_advise)
setting_changed.connect(_on_setting_changed)
