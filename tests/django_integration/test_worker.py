"""Under Django, tasks are found in every app and a job gets what a request gets."""

import pytest

from tests.support.sources import program
from tests.support.waiting import wait_until

TASK_MODULE = """
    from django_integration import task
    from tests.support import ledger

    @task
    def ping():
        ledger.record("end", __name__)
"""


def test_each_apps_tasks_module_or_package_is_found(project):
    files = {
        "blog/__init__.py": "",
        "blog/tasks.py": TASK_MODULE,
        "forum/__init__.py": "",
        "forum/tasks/__init__.py": "",
        "forum/tasks/digests.py": TASK_MODULE,
        "no_tasks/__init__.py": "",
    }
    config = "INSTALLED_APPS += ['blog', 'forum', 'no_tasks']"
    app = project("", "django", files=files, config=config)
    app.run("send('blog.tasks.ping', {}); send('forum.tasks.digests.ping', {})")
    app.burst()
    assert sorted(app.ledger.keys("end")) == ["blog.tasks", "forum.tasks.digests"]


def test_children_follow_the_settings_flag(project):
    source = """
        from django.conf import settings

        @task
        def show():
            ledger.record("shop", settings.SHOP_NAME)
    """
    files = {"production.py": "from config import *\nSHOP_NAME = 'real'"}
    app = project(source, "django", config="SHOP_NAME = 'toy'", files=files)
    app.run("show.delay()")
    app.burst("--settings", "production")
    assert app.ledger.keys("shop") == ["real"]


def test_nothing_leaks_from_one_job_to_the_next(project):
    source = program(__file__, "untidy")
    app = project(source, "django", config="DEBUG = True")
    app.run("[untidy.delay(fail) for fail in (False, True, False)]")
    app.burst("-t", "1")
    clean = {"connected": False, "queries": 0, "language": "en-us", "zone": "UTC"}
    assert [event.data for event in app.ledger.events("found")] == [clean] * 3


def test_caches_are_closed_after_each_job(project):
    source = """
        from django.core.cache import cache
        from django.core.cache.backends.locmem import LocMemCache

        class WatchedCache(LocMemCache):
            def close(self, **kwargs):
                ledger.record("cache", "closed")

        @task
        def use_cache():
            cache.set("key", 1)
            ledger.record("cache", "used")
    """
    config = "CACHES = {'default': {'BACKEND': 'shop.tasks.WatchedCache'}}"
    app = project(source, "django", config=config)
    app.run("use_cache.delay()")
    app.worker()
    wait_until(lambda: app.ledger.keys("cache")[-2:] == ["used", "closed"])


@pytest.mark.smoke
def test_sync_and_async_jobs_use_the_orm(project):
    models = """
        from django.db import models

        class Note(models.Model):
            text = models.TextField()
    """
    source = """
        from shop.models import Note

        @task
        def write(text: str):
            read.delay(Note.objects.create(text=text).pk)

        @task
        async def read(pk: int):
            ledger.record("read", (await Note.objects.aget(pk=pk)).text)
    """
    app = project(source, "django", files={"shop/models.py": models})
    app.migrate()
    app.run("write.delay('hello')")
    app.burst()
    assert app.ledger.keys("read") == ["hello"]


@pytest.mark.parametrize("max_age", [0, 60])
def test_a_job_finds_connection_objects_that_no_job_has_changed(project, max_age):
    config = f"""
        DATABASES["default"]["CONN_MAX_AGE"] = {max_age}
        DATABASES["other"] = DATABASES["default"] | {{"NAME": "other.sqlite3"}}
    """
    changes = [
        "pass",
        "connection.shard = 7",
        "connection.force_debug_cursor = True",
        "connection.execute_wrappers.append(print)",
        "connection.cursor(); connection.execute_wrappers.clear()",
        "connections['default'] = connections['other']",
    ]
    app = project(program(__file__, "meddling"), "django", config=config, OUTBOX=False)
    app.run(f"look.delay(); [(meddle.delay(change), look.delay()) for change in {changes!r}]")
    app.burst("-t", "1")
    first, *later = [event.data for event in app.ledger.events("saw")]
    assert [each["state"] for each in later] == [first["state"]] * len(changes)
    assert not max_age or later[0]["raw"] == first["raw"]  # a persistent connection is still kept
