"""The pytest plug-in. It is outside the package, so that loading it doesn't import the library."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from redis_tasks.testing import TaskQueue


@pytest.fixture
def task_queue() -> Iterator["TaskQueue"]:
    """Capture the jobs that the test sends, without Redis. See `.jobs` and `.drain()`."""
    from redis_tasks.testing import capture

    with capture() as queue:
        yield queue
