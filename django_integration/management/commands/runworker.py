from django.core.management.base import CommandParser

from django_integration.management.commands import tasks
from redis_tasks.cli import worker


class Command(tasks.Command):
    """`manage.py runworker`, which is short for `manage.py tasks worker`."""

    help = worker.HELP

    def add_arguments(self, parser: CommandParser) -> None:
        worker.add_worker_flags(parser)
