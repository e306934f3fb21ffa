"""The pytest plug-in. It stands outside the package, so that loading it imports nothing more."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from redis_tasks.testing import TaskQueue


@pytest.fixture
def task_queue() -> Iterator["TaskQueue"]:
    """Holds the jobs that the test sends, with no Redis: see `.jobs` and `.drain()`."""
    from redis_tasks.testing import capture

    with capture() as queue:
        yield queue
