"""The `redis-tasks` command, for an app with no framework."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Mapping
from typing import Any

from redis_tasks.app.application import App, current_app
from redis_tasks.app.framework import import_named
from redis_tasks.app.plugins import each_plugin
from redis_tasks.cli.parser import add_subcommands, execute


def main() -> None:
    parser = ArgumentParser(prog="redis-tasks", description="Run and inspect background jobs.")
    for name, subcommand in add_subcommands(parser).items():
        if name == "worker":
            about = "modules with tasks"
            subcommand.add_argument("modules", nargs="+", metavar="MODULE", help=about)
        else:
            about = "a module to import first, for its tasks and its configure()"
            subcommand.add_argument(
                "-A", "--app", dest="modules", action="append", default=[], help=about
            )
        subcommand.add_argument("--url", help="overrides configure() and $REDIS_TASKS_URL")
        subcommand.add_argument("--prefix", help="overrides configure()")
    options = vars(parser.parse_args())
    sys.exit(execute(lambda: _load(options), options))


def _load(options: Mapping[str, Any]) -> App:
    """Import the named modules, and return the app with --url and --prefix applied."""
    sys.path.insert(0, os.getcwd())
    for given in options["modules"]:
        module = given.strip().removesuffix(".py").removeprefix("./").strip("/").replace("/", ".")
        import_named(module, f"there is no module {module!r} in {os.getcwd()}")
    for plugin in each_plugin():
        plugin.import_tasks()
    app = current_app()  # the modules may have set up Django or Flask
    if overrides := {name: options[name] for name in ("url", "prefix") if options[name]}:
        app.override(**overrides)
    return app
