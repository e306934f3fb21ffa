"""Defines every subcommand and flag once, for `redis-tasks`, `manage.py` and `flask`.

An entry point calls `add_subcommands` on its parser, and passes the parsed arguments to `execute`.
"""

from redis_tasks.cli.parser import add_subcommands, execute
from redis_tasks.cli.standalone import main
from redis_tasks.cli.worker import add_worker_flags

__all__ = ["add_subcommands", "add_worker_flags", "execute", "main"]
