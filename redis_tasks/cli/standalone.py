"""The `redis-tasks` command, for an app with no framework."""

import os
import sys
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Mapping
from typing import Any

from redis_tasks.app.application import App, current_app
from redis_tasks.app.framework import import_named
from redis_tasks.app.plugins import each_plugin
from redis_tasks.cli.parser import add_subcommands, execute
from redis_tasks.errors import ConfigurationError
from redis_tasks.utils.log import first_line


def main() -> None:
    parser = ArgumentParser(prog="redis-tasks", description="Run and inspect background jobs.")
    _add_flags(parser, "leading_modules")  # a subcommand's own list would replace a shared one
    subcommands = add_subcommands(parser)
    subcommands["worker"].add_argument(
        "worker_modules", nargs="*", metavar="MODULE", help="modules with tasks"
    )
    for subcommand in subcommands.values():
        _add_flags(subcommand, "modules")
    options = vars(parser.parse_args())
    options["modules"][:0] = [*options["leading_modules"], *options.get("worker_modules", ())]
    if options["subcommand"] == "worker" and not options["modules"]:
        subcommands["worker"].error("name at least one MODULE with tasks")
    sys.exit(execute(lambda: _load(options), options))


def _add_flags(parser: ArgumentParser, modules: str) -> None:
    """Add the flags that may come before or after the subcommand. `-A` appends to `modules`."""
    add = parser.add_argument
    about = "a module to import first, for its tasks and its configure(); repeat it for several"
    add("-A", "--app", dest=modules, metavar="MODULE", action="append", default=[], help=about)
    add("--url", default=SUPPRESS, help="overrides configure() and $REDIS_TASKS_URL")
    add("--prefix", default=SUPPRESS, help="overrides configure()")


def _load(options: Mapping[str, Any]) -> App:
    """Import the named modules, and return the app with --url and --prefix applied."""
    sys.path.insert(0, os.getcwd())
    for given in options["modules"]:
        module = given.strip().removesuffix(".py").removeprefix("./").strip("/").replace("/", ".")
        _import(module)
    for plugin in each_plugin():
        plugin.import_tasks()
    app = current_app()  # the modules may have set up Django or Flask
    if overrides := {name: options[name] for name in ("url", "prefix") if options.get(name)}:
        app.override(**overrides)
    return app


def _import(module: str) -> None:
    try:
        import_named(module, f"there is no module {module!r} in {os.getcwd()}")
    except Exception as error:
        if type(error).__module__ != "django.core.exceptions":
            raise
        raise ConfigurationError(
            f"{module} needs Django: {first_line(error)} In a Django project, use "
            "`python manage.py runworker` and `python manage.py tasks`."
        ) from None
