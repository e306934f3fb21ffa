from argparse import SUPPRESS
from contextlib import redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from django_integration import checks
from django_integration.adapter import app
from django_integration.db import lifecycle
from redis_tasks.app.application import App
from redis_tasks.cli import add_subcommands, execute


class Command(BaseCommand):
    """`manage.py tasks`, the Django entry point for every subcommand."""

    help = "Run, inspect and repair background jobs."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        for subcommand in add_subcommands(parser).values():
            # Accept these flags after the subcommand too. Django has already read them.
            for flag in ("--settings", "--pythonpath"):
                subcommand.add_argument(flag, default=SUPPRESS, help=SUPPRESS)

    def handle(self, *args: Any, **options: Any) -> None:
        load = _load_worker if options.setdefault("subcommand", "worker") == "worker" else _load
        with redirect_stdout(self.stdout._out):
            if code := execute(load, options):
                raise SystemExit(code)


def _load() -> App:
    return app


def _load_worker() -> App:
    checks.refuse_shared_cache()
    app.import_tasks()
    lifecycle.end_start_up()
    return app
