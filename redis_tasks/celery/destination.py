"""Decides where a Celery app's messages go: to our Redis, or to its own broker in a test."""

import importlib
import os
import sys
from typing import Any
from weakref import WeakSet

from redis_tasks.app.application import App, current_app
from redis_tasks.app.framework import Framework
from redis_tasks.config.settings import DEFAULT_URL
from redis_tasks.config.url import parse_location

_DJANGO_APP = "django_integration"
_DEFAULT_LOCATION = parse_location(DEFAULT_URL)

with_test_worker: WeakSet[Any] = WeakSet()  # the apps for which Celery's `start_worker` is running


def our_app() -> App:
    """Return the current app. Celery lets a script send with no `django.setup()`, so we do too."""
    app = current_app()
    is_django = "django.conf" in sys.modules and os.environ.get("DJANGO_SETTINGS_MODULE")
    if is_django and type(app.framework) is Framework:
        installed = sys.modules["django.conf"].settings.INSTALLED_APPS
        if any(name.partition(".")[0] == _DJANGO_APP for name in installed):
            importlib.import_module(_DJANGO_APP)
            return current_app()
    return app


def is_in_memory(celery_app: Any, app: App) -> bool:
    """Return whether the broker is `memory://`, and no Redis but the default one is named."""
    if app.settings.url != _DEFAULT_LOCATION or app.transport is not app.broker:
        return False
    return str(celery_app.conf.broker_write_url).startswith("memory:")


def keeps_own_broker(celery_app: Any, app: App) -> bool:
    return celery_app in with_test_worker or is_in_memory(celery_app, app)
