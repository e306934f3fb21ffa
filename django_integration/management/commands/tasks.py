from argparse import SUPPRESS
from contextlib import redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from django_integration.integration import integration
from redis_tasks.cli import add_verbs, execute


class Command(BaseCommand):
    help = "Run, inspect and repair background jobs."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        for verb in add_verbs(parser).values():
            for flag in ("--settings", "--pythonpath"):  # Django has read them; let them come last
                verb.add_argument(flag, default=SUPPRESS, help=SUPPRESS)

    def handle(self, *args: Any, **options: Any) -> None:
        with redirect_stdout(self.stdout._out):
            if code := execute(lambda: integration, {"verb": "worker"} | options):
                raise SystemExit(code)
