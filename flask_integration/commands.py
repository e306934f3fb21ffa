"""`flask worker` and `flask tasks`, which hand their arguments to the shared parser."""

import os
import sys
from argparse import ArgumentParser

import click
from flask import Flask

from redis_tasks.app.application import App

_PASS_THROUGH = {"ignore_unknown_options": True, "allow_extra_args": True, "help_option_names": []}


def add_commands(app: Flask, tasks_app: App) -> None:
    def run(context: click.Context, /) -> None:
        from redis_tasks import cli  # a web process has no use for it

        parser = ArgumentParser(prog=context.command_path, description=context.command.help)
        if context.command.name == "worker":
            cli.add_worker_flags(parser)
            parser.set_defaults(subcommand="worker")
        else:
            cli.add_subcommands(parser)
        context.exit(cli.execute(lambda: tasks_app, vars(parser.parse_args(context.args))))

    summaries = {"worker": "Run background jobs.", "tasks": "Inspect and repair background jobs."}
    for name, summary in summaries.items():
        callback = click.pass_context(run)
        app.cli.add_command(click.Command(name, _PASS_THROUGH, callback, help=summary))


def worker_command(app: Flask) -> list[str]:
    """Return the `flask worker` command for an app that this process's arguments don't name."""
    module = sys.modules.get(app.import_name)
    members = vars(module) if module else {}
    source = members.get("__file__") if app.import_name == "__main__" else app.import_name
    variable = next((name for name, value in members.items() if value is app), None)
    target = f"{source}:{variable}" if variable else os.environ.get("FLASK_APP") or source
    return [sys.executable, "-m", "flask", "--app", str(target), "worker"]
