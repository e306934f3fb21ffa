"""Every verb and flag, once, for `redis-tasks`, `manage.py` and `flask`.

A front end adds the verbs to its parser with `add_verbs`, and passes what it parsed to `execute`.
"""

from redis_tasks.cli.parser import add_verbs, execute
from redis_tasks.cli.standalone import main
from redis_tasks.cli.worker import add_worker_flags

__all__ = ["add_verbs", "add_worker_flags", "execute", "main"]
