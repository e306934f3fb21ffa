"""How Django plugs in: its settings, its `tasks` modules, and what it does around a job."""

import importlib
import pkgutil
import sys
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.apps import apps
from django.conf import settings
from django.core.cache import close_caches
from django.core.signals import setting_changed
from django.db import DEFAULT_DB_ALIAS, close_old_connections, connections, reset_queries
from django.db.models import Model, QuerySet
from django.utils.functional import Promise
from django.utils.module_loading import module_has_submodule

from redis_tasks.broker.messages import Parcel
from redis_tasks.codec import plain
from redis_tasks.integration import Integration
from redis_tasks.options import Options

T = TypeVar("T")
A = TypeVar("A")


class Django(Integration):
    def config(self) -> Any:
        return getattr(settings, "REDIS_TASKS", {})

    def import_tasks(self) -> None:
        for app in apps.get_app_configs():
            if app.name != "django.tasks" and module_has_submodule(app.module, "tasks"):
                _import_tree(f"{app.name}.tasks")
        super().import_tasks()

    def worker_command(self) -> list[str]:
        module = ["--settings", settings.SETTINGS_MODULE] if settings.SETTINGS_MODULE else []
        return [sys.executable, "-m", "django", "tasks", "worker", *module]

    def send(self, parcels: Sequence[Parcel], options: Options) -> None:
        connection = connections[options.database or DEFAULT_DB_ALIAS]
        if connection.in_atomic_block and options.on_commit is not False:
            connection.on_commit(partial(self.deliver, parcels))
        else:
            self.deliver(parcels)

    async def offload(self, call: Callable[[], T]) -> T:
        return await sync_to_async(call)()

    def run(self, call: Callable[[A], T], job: A) -> T:
        close_old_connections()
        try:
            return call(job)
        finally:
            _clean_up()

    async def arun(self, call: Callable[[A], Awaitable[T]], job: A) -> T:
        async with ThreadSensitiveContext():
            try:
                return await call(job)
            finally:
                await sync_to_async(_clean_up)()


def _clean_up() -> None:
    reset_queries()
    close_caches()
    close_old_connections()


def _import_tree(name: str) -> None:
    module = importlib.import_module(name)
    for found in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if found.name not in ("tests", "conftest", "__main__") and not found.name.startswith(
            "test_"
        ):
            _import_tree(f"{name}.{found.name}")


def _advise(value: Any) -> str | None:
    if isinstance(value, Model):
        return f"Pass its primary key, {value._meta.model_name}.pk"
    if isinstance(value, QuerySet):
        return "Pass primary keys: list(queryset.values_list('pk', flat=True))"
    return None


def _on_setting_changed(setting: str, **kwargs: Any) -> None:
    if setting == "REDIS_TASKS":
        integration.forget_settings()


integration = Django()
plain.TEXT_CLASSES.append(Promise)
plain.ADVICE.append(_advise)
setting_changed.connect(_on_setting_changed)
