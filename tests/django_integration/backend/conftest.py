"""Django has had `django.tasks` since 6.0."""

import pytest

BACKEND = {"BACKEND": "django_integration.backend.RedisBackend", "QUEUES": ["default", "mail"]}


@pytest.fixture(autouse=True)
def needs_django_tasks():
    pytest.importorskip("django.tasks", reason="django.tasks needs Django 6.0 or later")


@pytest.fixture
def tasks(needs_django_tasks, settings):
    """The module of Django tasks, with this backend as the default."""
    from django_integration.adapter import app as django_app
    from redis_tasks.app.application import activate

    settings.TASKS = {"default": BACKEND}
    previous = activate(django_app)
    from tests.django_integration.backend import tasks

    yield tasks
    activate(previous)


@pytest.fixture
def signals(needs_django_tasks):
    """The signals that were sent: each one's name, sender and result."""
    from django.tasks import signals

    heard = []
    names = {getattr(signals, f"task_{n}"): n for n in ("enqueued", "started", "finished")}

    def receiver(signal, sender, task_result):
        heard.append((names[signal], sender.__name__, task_result.status, task_result))

    for signal in names:
        signal.connect(receiver)
    yield heard
    for signal in names:
        signal.disconnect(receiver)
