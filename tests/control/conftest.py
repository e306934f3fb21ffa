import pytest

from tests.control.helpers import source_for


@pytest.fixture(params=[False, True], ids=["def", "async-def"])
def is_async(request):
    """Runs the test for plain tasks, and again for `async def` ones."""
    return request.param


@pytest.fixture
def shop(project):
    """`project`, with the tasks of helpers.py. They are plain functions unless `is_async`."""

    def create(source="", *arguments, is_async=False, **options):
        return project(source_for(source, is_async), *arguments, **options)

    return create
