"""The shapes that Flask apps come in. test_worker.py has the ways to name one."""

import sys

import pytest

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
APP = """
    import os

    from flask import Flask, g
    from flask_integration import RedisTasks
    from tests.support import ledger

    jobs = RedisTasks()

    def create_app():
        app = Flask(__name__)
        jobs.init_app(app)
        app.config.from_object("config")  # after the extension
        app.config["SHOP"] = os.environ.get("SHOP", "unnamed")

        @app.teardown_appcontext
        async def tear_down(error):
            if "shop" in g:
                ledger.record("teardown", repr(error))

        return app
"""
GROUP = """
    import click
    from flask.cli import FlaskGroup

    from app import create_app

    def configured():
        app = create_app()
        app.config["SHOP"] = click.get_current_context().find_root().params["shop"]
        return app

    @click.group(cls=FlaskGroup, create_app=configured)
    @click.option("--shop")
    def cli(shop):
        pass

    cli()
"""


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
