"""Finds each installed app's `tasks` module or package."""

import importlib
import pkgutil

from django.apps import apps
from django.utils.module_loading import module_has_submodule

_NOT_TASKS = ("tests", "conftest", "__main__")


def import_app_tasks() -> None:
    for app in apps.get_app_configs():
        if app.name != "django.tasks" and module_has_submodule(app.module, "tasks"):
            _import_tree(f"{app.name}.tasks")


def _import_tree(name: str) -> None:
    module = importlib.import_module(name)
    for found in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if found.name not in _NOT_TASKS and not found.name.startswith("test_"):
            _import_tree(f"{name}.{found.name}")
