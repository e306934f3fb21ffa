"""The helpers in a project of their own, run by its own test command."""

import sys

from tests.support.ports import NO_REDIS_URL
from tests.support.sources import program


def run_tests(app, *command):
    process = app.start("tests", [sys.executable, *command])
    assert process.wait(timeout=120) == 0, process.output  # a whole suite, in cold interpreters
    return process.output


def test_the_plug_in_imports_nothing_for_a_project_that_does_not_use_it(project):
    test = """
        import sys

        def test_it():
            assert "pytest_redis_tasks" in sys.modules
            assert not {"redis_tasks", "redis", "fakeredis", "msgspec"} & sys.modules.keys()
    """
    app = project(URL=NO_REDIS_URL, files={"test_it.py": test})
    assert "1 passed" in run_tests(app, "-m", "pytest")


def test_one_line_turns_it_on_for_a_whole_suite_and_xdist_shares_nothing(project):
    test = program(__file__, "users_suite")
    ini = "[pytest]\nDJANGO_SETTINGS_MODULE = config\nusefixtures = task_queue"
    app = project("", "django", URL=NO_REDIS_URL, files={"test_it.py": test, "pytest.ini": ini})
    assert "8 passed" in run_tests(app, "-m", "pytest", "-n", "2")
    assert sorted(app.ledger.keys("end")) == [0, 1, 2, 3]


def test_importing_the_package_is_enough_and_needs_no_framework(project):
    script = """
        import sys

        sys.modules["django"] = sys.modules["flask"] = None
        import redis_tasks

        assert not {"redis_tasks.admin", "redis_tasks.testing"} & sys.modules.keys()
        with redis_tasks.testing.capture() as task_queue:
            redis_tasks.send("shop.tasks.work", {"key": 1})
            assert redis_tasks.admin.status()["queues"]["default"]["ready"] == 1
    """
    run_tests(project(URL=NO_REDIS_URL, files={"script.py": script}), "script.py")
