"""In an app's tests nothing commits, so the end of its outermost `atomic()` stands in for that."""

from contextlib import suppress

import pytest
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction

from django_integration.adapter import app as django_app
from redis_tasks import NotTracked, current_job, task
from redis_tasks.app.application import activate
from redis_tasks.testing import capture
from tests.support.outbox import note

pytestmark = pytest.mark.django_db(databases=["default", "other"])


class Failure(Exception):
    pass


@task
def sign_up(name: str):
    with transaction.atomic():
        User.objects.create(username=name)
        current_job().checkpoint(name)
        note.delay(name)
    assert current_job().cursor == name


@task
async def asign_up(name: str):
    await User.objects.acreate(username=name)
    await note.adelay(name)


@pytest.fixture
def queue():
    previous = activate(django_app)
    with capture() as queue:
        yield queue
    activate(previous)


def keys(queue):
    return sorted(job.args["key"] for job in queue.jobs)


@pytest.mark.parametrize("savepoint", [True, False])
@pytest.mark.parametrize("alias", ["default", "other"])
def test_jobs_are_sent_when_the_apps_outermost_block_ends(queue, alias, savepoint):
    note.delay("a")
    with transaction.atomic(alias, savepoint):
        with transaction.atomic(alias):
            note.delay("b")
        with suppress(Failure), transaction.atomic(alias):
            note.delay("undone")
            raise Failure
        assert keys(queue) == ["a"]
    assert keys(queue) == ["a", "b"]


def test_a_block_that_fails_sends_nothing_then_or_later(queue):
    with suppress(IntegrityError), transaction.atomic():
        note.delay("undone")
        User.objects.bulk_create([User(username="twin"), User(username="twin")])
    with transaction.atomic():
        note.delay("marked for rollback")
        transaction.set_rollback(True)
    with transaction.atomic():
        note.delay("kept")
    assert keys(queue) == ["kept"]


def test_the_apps_own_hooks_are_left_to_django(queue, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True) as hooks:
        with transaction.atomic():
            transaction.on_commit(lambda: note.delay("hooked"))
            note.delay("direct")
        assert keys(queue) == ["direct"]
    assert (keys(queue), len(hooks)) == (["direct", "hooked"], 1)


def test_a_result_is_refused_inside_the_block(queue):
    with transaction.atomic(), pytest.raises(NotTracked, match="only when this transaction"):
        note.using(result_ttl=60).delay("a").result()


@pytest.mark.parametrize("job", [sign_up, asign_up], ids=["sync", "async"])
def test_a_drained_job_shares_the_tests_connection_and_leaves_it_open(queue, job):
    job.delay("ada")
    queue.drain()
    assert User.objects.get().username == "ada"
    assert queue.jobs == []
