"""The rules by which a supervisor and its children both economize on many queues."""

from collections.abc import Iterable
from typing import TypeVar

from redis_tasks.config.settings import Settings

T = TypeVar("T")

# At most this many queues have threads and connections of their own. The rest share.
MAX_WATCHED_QUEUES = 50
_FEW_QUEUES = 16


def quiet_queues_share(settings: Settings, count: int) -> bool:
    """Return whether those of `count` queues that have no jobs give up their own connections.

    On a cluster they keep them, because polling there takes one command for each queue.
    """
    return count > _FEW_QUEUES and not settings.url.is_cluster


def command_groups(settings: Settings, queues: Iterable[T]) -> list[list[T]]:
    """Split the queues into groups that one command can ask about. On a cluster, each is alone."""
    return [[queue] for queue in queues] if settings.url.is_cluster else [list(queues)]
