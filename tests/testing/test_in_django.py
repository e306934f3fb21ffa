"""In a test that never commits, jobs are sent and dropped just as they are in production."""

from contextlib import suppress

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction
from django.http import HttpResponse
from django.test import TestCase, override_settings
from django.urls import path

from redis_tasks.testing import capture
from tests.testing import tasks


@transaction.atomic
def create(request, name):
    tasks.copy_group.delay(name)  # before the row exists, so it must wait for the commit
    Group.objects.create(name=name)
    transaction.set_rollback(name == "undone")
    return HttpResponse()


async def acreate(request, name):
    await Group.objects.acreate(name=f"{name}1")
    await tasks.copy_group.adelay(f"{name}1")
    await tasks.acopy_group.adelay(f"{name}1 copy")
    tasks.copy_group.delay(f"{name}1 copy copy")
    return HttpResponse()


urlpatterns = [path("create/<name>", create), path("acreate/<name>", acreate)]


def groups():
    return sorted(Group.objects.values_list("name", flat=True))


@pytest.mark.django_db
class TestUnderPytestDjango:
    @pytest.mark.parametrize("job", [tasks.copy_group, tasks.acopy_group])
    def test_a_job_shares_the_tests_data_and_leaves_its_connection_open(self, finish, job):
        Group.objects.create(name="a")
        opened = connection.connection
        job.delay("a")
        finish()
        assert groups() == ["a", "a copy"]
        assert connection.connection is opened

    @pytest.mark.urls(__name__)
    def test_a_views_job_follows_its_transaction(self, finish, client):
        client.post("/create/a")
        client.post("/create/undone")
        finish()
        assert groups() == ["a", "a copy"]

    @pytest.mark.urls(__name__)
    def test_an_async_views_jobs_see_its_data(self, finish, client):
        client.post("/acreate/a")
        finish()
        assert len(groups()) == 4

    def test_an_inner_rollback_drops_only_its_own_jobs(self, finish, seen):
        with transaction.atomic():
            tasks.note.delay("before")
            with suppress(KeyError), transaction.atomic():
                tasks.note.delay("undone")
                raise KeyError
            with transaction.atomic():
                tasks.note.delay("inner")
            finish()
            assert seen == []
        finish()
        assert seen == ["before", "inner"]

    def test_a_block_without_a_savepoint_counts_too(self, finish, seen):
        with transaction.atomic(savepoint=False):  # as around `Model.delete()` and its signals
            tasks.note.delay("kept")
            finish()
            assert seen == []
        with suppress(KeyError), transaction.atomic(savepoint=False):
            tasks.note.delay("undone")
            raise KeyError
        finish()
        assert seen == ["kept"]

    def test_the_apps_own_hooks_are_left_to_django(
        self, finish, seen, django_capture_on_commit_callbacks
    ):
        with django_capture_on_commit_callbacks(execute=True) as hooks, transaction.atomic():
            tasks.note.delay("ours")
            transaction.on_commit(lambda: tasks.note.delay("theirs"))
        finish()
        assert (len(hooks), seen) == (1, ["ours", "theirs"])

    def test_sending_adds_no_queries(self, finish, django_assert_num_queries):
        with django_assert_num_queries(2), transaction.atomic():  # the savepoint and its release
            tasks.note.delay()


@pytest.mark.django_db(databases=["default", "other"])
def test_a_job_follows_a_transaction_on_another_alias(finish, seen):
    with transaction.atomic("other"):
        tasks.note.delay("sent")
        finish()
        assert seen == []
    finish()
    assert seen == ["sent"]


@pytest.mark.urls(__name__)
@pytest.mark.django_db(transaction=True)
def test_real_commits_work_the_same(finish, client):
    client.post("/create/a")
    client.post("/create/undone")
    finish()
    assert groups() == ["a", "a copy"]


@override_settings(ROOT_URLCONF=__name__)
class CaptureInTestCase(TestCase):
    def setUp(self):
        self.task_queue = self.enterContext(capture())

    def test_a_view(self):
        self.client.post("/create/a")
        self.assertEqual([job.args for job in self.task_queue.jobs], [{"name": "a"}])
        self.task_queue.drain()
        self.assertEqual(groups(), ["a", "a copy"])

    async def test_an_async_view(self):
        await self.async_client.post("/acreate/a")
        await self.task_queue.adrain()
        self.assertEqual(await Group.objects.acount(), 4)

    async def test_a_plain_drain_in_an_async_test(self):
        await self.async_client.post("/acreate/a")
        self.task_queue.drain()
        self.assertEqual(await Group.objects.acount(), 4)


@override_settings(ROOT_URLCONF=__name__, REDIS_TASKS={"EAGER": True})
class EagerInTestCase(TestCase):
    def test_a_view(self):
        self.client.post("/create/a")
        self.assertEqual(groups(), ["a", "a copy"])

    def test_a_failure_leaves_the_test_usable(self):
        with self.assertRaises(Group.DoesNotExist), transaction.atomic():
            Group.objects.create(name="a")
            tasks.copy_group.delay("missing")
        self.assertEqual(groups(), ["a"])  # committed, as it would have been
