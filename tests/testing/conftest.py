import pytest

from django_integration.adapter import app as django_app
from redis_tasks.app.application import activate
from tests.testing import tasks


@pytest.fixture(autouse=True)
def seen():
    """What the tasks have recorded. They belong to Django, whichever app ran last."""
    previous = activate(django_app)
    tasks.seen.clear()
    yield tasks.seen
    activate(previous)


@pytest.fixture
def eager(settings):
    settings.REDIS_TASKS = {**settings.REDIS_TASKS, "EAGER": True}


@pytest.fixture(params=["task_queue", "eager"])
def finish(request):
    """Runs a test both ways. Call it to have everything that was sent run to its end."""
    queue = request.getfixturevalue(request.param)
    return lambda: queue and queue.drain(scheduled=True)
