"""Django's implementation of `Framework`, and the project's `App`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from asgiref.sync import AsyncToSync, sync_to_async
from django.conf import settings as django_settings
from django.core.signals import setting_changed
from django.db.models import Model, QuerySet
from django.utils.functional import Promise

from django_integration.db import tenants
from django_integration.db.connections import borrowed, in_transaction
from django_integration.db.lifecycle import InlineScope, WorkerScope
from django_integration.db.outbox import OutboxTransactions
from django_integration.db.outbox_database import outbox_databases
from django_integration.db.testcase import TestCaseTransactions
from django_integration.db.transactions import OnCommitTransactions
from django_integration.discovery import import_app_tasks
from redis_tasks.app.application import App
from redis_tasks.app.framework import Framework
from redis_tasks.app.propagation import Propagator
from redis_tasks.app.scope import JobScope
from redis_tasks.app.transactions import Transactions
from redis_tasks.broker import RedisBroker
from redis_tasks.config.settings import Settings
from redis_tasks.protocol.outbox import OutboxDatabase
from redis_tasks.protocol.transport import Transport
from redis_tasks.serialization import tags

T = TypeVar("T")


class DjangoFramework(Framework):
    command_names = "python manage.py runworker", "python manage.py tasks"

    def config(self) -> Any:
        return getattr(django_settings, "REDIS_TASKS", {})

    def url_setting(self) -> Any:
        return getattr(django_settings, "REDIS_TASKS_URL", None)

    def timezone(self) -> str:
        return django_settings.TIME_ZONE or super().timezone()

    def import_tasks(self, settings: Settings) -> None:
        import_app_tasks()
        super().import_tasks(settings)
        if "django.tasks" in sys.modules and len(django_settings.TASKS) > 1:
            from django_integration.backend import adopt_tasks_of_other_backends

            adopt_tasks_of_other_backends()

    def worker_command(self) -> list[str]:
        module = django_settings.SETTINGS_MODULE
        flags = ["--settings", module] if module else []
        return [sys.executable, "-m", "django", "tasks", "worker", *flags]

    def transactions(self, settings: Settings, transport: Transport) -> Transactions:
        if not isinstance(transport, RedisBroker):
            return TestCaseTransactions(transport)
        return (OutboxTransactions if settings.outbox else OnCommitTransactions)(transport)

    def propagators(self) -> Sequence[Propagator]:
        from django_integration.i18n import Language, TimeZone

        return Language(), TimeZone()

    def unlisted_propagators(self) -> Sequence[Propagator]:
        return [tenants.Tenant()] if tenants.are_in_use() else []

    def worker_scope(self) -> JobScope:
        return WorkerScope()

    def inline_scope(self) -> JobScope:
        return InlineScope()

    def outbox_databases(self) -> Sequence[OutboxDatabase]:
        return outbox_databases()

    async def offload(self, call: Callable[[], T]) -> T:
        return await sync_to_async(_in_callers_transaction(call))()

    def block_on(self, call: Callable[[], T]) -> T:
        # Under `async_to_sync`, the thread that is waiting for this loop owns the connections.
        if parent := getattr(AsyncToSync.executors, "current", None):
            return cast(T, parent.submit(call).result())
        return super().block_on(_in_callers_transaction(call))


def _in_callers_transaction(call: Callable[[], T]) -> Callable[[], T]:
    """Wrap a call for another thread, in case the event loop itself runs inside `atomic()`."""
    callers = in_transaction()
    return borrowed(callers)(call) if callers else call


def _advise(value: Any) -> str | None:
    """Return what to pass to a task in place of a model or a queryset."""
    if isinstance(value, Model):
        return f"Pass its primary key, {value._meta.model_name}.pk"
    if isinstance(value, QuerySet):
        return "Pass primary keys: list(queryset.values_list('pk', flat=True))"
    return None


def _on_setting_changed(setting: str, **kwargs: Any) -> None:
    if setting in ("REDIS_TASKS", "REDIS_TASKS_URL"):
        app.reset()


app = App(DjangoFramework())
tags.TEXT_CLASSES.append(Promise)
tags.ADVICE.append(_advise)
setting_changed.connect(_on_setting_changed)
