"""The shapes that Flask apps come in. test_worker.py has the ways to name one."""

import sys

import pytest

from tests.support.sources import program

SOURCE = """
    from flask import current_app, g

    @task
    async def show(fail: bool = False):
        g.shop = current_app.config["SHOP"]
        await asyncio.sleep(0)
        ledger.record("shop", g.shop)
        if fail:
            raise ValueError
"""
APP = program(__file__, "async_teardown_app")
GROUP = program(__file__, "cli_group")


@pytest.fixture
def shop(project):
    files = {"app.py": APP, "group.py": GROUP}
    return project(SOURCE, "flask", files=files, IMPORTS=["shop.tasks"])


def test_an_async_job_runs_async_teardown_functions(shop):
    shop.run("show.delay(), show.delay(fail=True)")
    shop.burst("--coroutines", "1")
    assert shop.ledger.keys("teardown") == ["None", "ValueError()"]
    assert shop.counts()["dead"] == 1


def test_dot_env_and_a_groups_own_option_reach_the_children(shop):
    shop.write(".env", "SHOP=dotenv")
    shop.run("show.delay()")
    shop.burst()
    shop.run("show.delay()")
    command = [sys.executable, "group.py", "--shop", "option", "tasks", "worker", "--burst"]
    assert shop.start("worker", command).wait() == 0
    assert shop.ledger.keys("shop") == ["dotenv", "option"]


def test_a_worker_can_be_started_from_python(shop):
    script = """
        from app import create_app

        app = create_app()

        if __name__ == "__main__":
            app.cli.main(["worker", "--burst"])
    """
    shop.write("serve.py", script)
    shop.run("show.delay()")
    assert shop.start("worker", [sys.executable, "serve.py"]).wait() == 0
    assert shop.ledger.keys("shop") == ["unnamed"]
