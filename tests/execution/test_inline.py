"""Running a job in its sender, as `EAGER` and `capture()` do."""

from unittest import mock

import pytest

from redis_tasks import ConfigurationError, send, task
from redis_tasks.app.application import App, activate
from redis_tasks.app.framework import Framework
from redis_tasks.tasks.registry import registry
from redis_tasks.testing import capture


class LateTasks(Framework):
    """Declares its task only when asked to import, with options that the defaults contradict."""

    def import_tasks(self, settings):
        task(print, name="work", debounce=1)


@pytest.fixture
def app():
    app = App(LateTasks({"eager": True, "task_defaults": {"unique": True}}))
    previous = activate(app)
    with mock.patch.dict(registry, clear=True):
        yield app
    activate(previous)


def test_eager_raises_for_a_task_with_wrong_options(app):
    with pytest.raises(ConfigurationError, match="choose one"):
        send("work")


def test_drain_raises_for_a_task_with_wrong_options(app):
    with capture() as queue:
        send("work")
        with pytest.raises(ConfigurationError, match="choose one"):
            queue.drain()
